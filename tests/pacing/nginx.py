"""A real nginx with `limit_req`, on a free loopback port, for the tests and the benchmark."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MISSING = "nginx is not installed (on Debian: apt-get install nginx-light)"

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000;
    limit_req_zone $server_port zone=all:1m rate={rate}r/s;
    limit_req_status 429;
    limit_req_log_level info;
    server {{
        listen 127.0.0.1:{port};
        location / {{ limit_req zone=all {burst}; empty_gif; }}
    }}
}}
"""


@contextmanager
def nginx(rate, burst):
    """Yields the URL of a server that refuses what is over `rate` a second with status 429."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as prefix:
        config, log = Path(prefix, "nginx.conf"), Path(prefix, "error.log")
        burst = f"burst={burst} nodelay" if burst else ""
        config.write_text(CONFIG.format(rate=rate, burst=burst, port=port))
        with subprocess.Popen([NGINX, "-p", prefix, "-c", config, "-e", log]) as server:
            try:
                # It writes this once it is listening.
                while not Path(prefix, "nginx.pid").exists():
                    if server.poll() is not None:
                        raise RuntimeError(f"nginx did not start: {log.read_text()}")
                    time.sleep(0.01)
                yield f"http://127.0.0.1:{port}/"
            finally:
                server.kill()


class Client:
    def __init__(self, session, url):
        self.session, self.url = session, url
        self.accepted = self.refused = 0

    async def get(self, item):
        async with self.session.get(self.url) as response:
            await response.read()
        self.accepted += response.ok
        self.refused += response.status == 429
        response.raise_for_status()


@asynccontextmanager
async def limited_client(rate, burst):
    with nginx(rate, burst) as url:
        async with aiohttp.ClientSession() as session:
            yield Client(session, url)
