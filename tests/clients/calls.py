"""One call with each client of the `clients` extra, with dummy credentials and no retries."""

import asyncio
from contextlib import closing

import azure.core
import azure.core.rest
import botocore.config
import botocore.session
import curl_cffi
import github
import google.api_core.exceptions
import google.genai
import googleapiclient.http
import httplib2
import requests
import slack_sdk
import slack_sdk.web.async_client
import stripe
import urllib3

from . import common_calls


def with_requests_retry(url, timeout=30):
    with requests.Session() as session:
        session.mount(url, requests.adapters.HTTPAdapter(max_retries=_raise_for_status()))
        session.get(url, timeout=timeout)


def with_urllib3(url, timeout=30):
    with urllib3.PoolManager(retries=_raise_for_status(), timeout=timeout) as manager:
        manager.request("GET", url)


def _raise_for_status():
    return urllib3.Retry(0, status_forcelist=range(400, 600))


def aws(service, url, timeout=30):
    config = botocore.config.Config(
        retries={"total_max_attempts": 1}, connect_timeout=timeout, read_timeout=timeout, proxies={}
    )
    client = botocore.session.Session().create_client(
        service,
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=config,
    )
    return closing(client)


def with_botocore(url, timeout=30):
    with aws("dynamodb", url, timeout) as client:
        client.list_tables()


def with_google_api_core(url, timeout=30):
    # Google's generated REST transports make this call for every failed response.
    raise google.api_core.exceptions.from_http_response(requests.get(url, timeout=timeout))


def with_google_api_client(url, timeout=30):
    with closing(httplib2.Http(timeout=timeout, proxy_info=None)) as http:
        googleapiclient.http.HttpRequest(http, lambda response, content: content, url).execute()


def with_curl_cffi(url, timeout=30):
    curl_cffi.get(url, timeout=timeout).raise_for_status()


def with_curl_cffi_async(url, timeout=30):
    async def get():
        async with curl_cffi.AsyncSession() as session:
            (await session.get(url, timeout=timeout)).raise_for_status()

    asyncio.run(get())


def _gemini(url, timeout):
    options = {"base_url": url, "timeout": int(timeout * 1000), "retry_options": {"attempts": 1}}
    return google.genai.Client(api_key="dummy", vertexai=False, http_options=options)


def with_google_genai(url, timeout=30, stream=False):
    with _gemini(url, timeout) as client:
        generate = (
            client.models.generate_content_stream if stream else client.models.generate_content
        )
        list(generate(model="m", contents="hello"))


def with_google_genai_async(url, timeout=30):
    async def generate(client):
        async with client.aio as aio:
            await aio.models.generate_content(model="m", contents="hello")

    with _gemini(url, timeout) as client:
        asyncio.run(generate(client))


def with_azure_core(url, timeout=30):
    with azure.core.PipelineClient(url, policies=[]) as client:
        request = azure.core.rest.HttpRequest("GET", url)
        client.send_request(
            request, connection_timeout=timeout, read_timeout=timeout
        ).raise_for_status()


def with_stripe(url, timeout=30):
    with requests.Session() as session:
        client = stripe.StripeClient(
            "sk_test_dummy",
            base_addresses={"api": url},
            max_network_retries=0,
            http_client=stripe.RequestsClient(timeout=timeout, session=session),
        )
        client.v1.customers.list()


def with_pygithub(url, timeout=30):
    options = {"auth": github.Auth.Token("dummy"), "retry": None, "timeout": max(timeout, 1)}
    with github.Github(base_url=url, **options) as client:
        client.get_user("someone").complete()


def with_slack(url, timeout=30):
    slack_sdk.WebClient("dummy", base_url=url, timeout=timeout, retry_handlers=[]).auth_test()


def with_slack_async(url, timeout=30):
    client = slack_sdk.web.async_client.AsyncWebClient(
        "dummy", base_url=url, timeout=timeout, retry_handlers=[]
    )
    asyncio.run(client.auth_test())


# Over aiohttp, google-genai sleeps for seconds after a failed connection, so that call is left out.
ALL = [
    *common_calls.ALL,
    common_calls.with_httpx_async,
    with_requests_retry,
    with_urllib3,
    with_botocore,
    with_curl_cffi,
    with_curl_cffi_async,
    with_google_api_core,
    with_google_api_client,
    with_google_genai,
    with_azure_core,
    with_stripe,
    with_pygithub,
    with_slack,
    with_slack_async,
]
