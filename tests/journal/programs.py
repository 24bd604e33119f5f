"""Small programs for the fingerprint's tests, and the edits that they are put through."""

import ast
import re
import sys
from textwrap import dedent, indent
from types import ModuleType
from typing import NamedTuple

from cuepool import Journal

from .support import resume

IMPORTS = """
import argparse, collections, dataclasses, enum, functools, logging, operator, pathlib, re
import configparser, string, threading, types, typing
import cuepool, numpy, pandas, pydantic
"""


class Use(NamedTuple):
    """`@` in the set-up is a digit that the expression depends on. `$` is one that it does not."""

    set_up: str
    expression: str
    named: str  # in the error, once `@` is edited


USES = {
    "global": Use("MODEL = 'm@'\nUNUSED = $", "MODEL", "`MODEL`"),
    "shadowed builtin": Use("if @ > 1:\n  abs = str", "abs(-1)", "`abs`"),
    "helper": Use("def tidy(): return @\ndef idle(): return $", "tidy()", "the code of `tidy`"),
    "operator": Use(
        "if @ > 1:\n  def join(a, b): return a + b\nelse:\n  def join(a, b): return b + a",
        "join('a', 'b')",
        "the code of `join`",
    ),
    "docstring": Use("def told():\n  'Draft $.'\n  return @", "told()", "the code of `told`"),
    "recursion": Use(
        "END = @\ndef ping(n): return pong(n - 1) if n else END\ndef pong(n): return ping(n)",
        "ping(3)",
        "`END`",
    ),
    "closure": Use("def make(size): return lambda: size\nsized = make(@)", "sized()", "`size`"),
    "two closures": Use(
        "def tag(text): return lambda: text\nleft, right = tag(0), tag(@)",
        "left() + right()",
        "`text`",
    ),
    "default": Use("def top(p=0.@): return p", "top()", "`p`"),
    "keyword default": Use("def seeded(*, seed=@): return seed", "seeded()", "`seed`"),
    "partial": Use(
        "def call(n, api_key): return n\nbound = functools.partial(call, @, api_key='k$')",
        "bound()",
        "`n`",
    ),
    "comprehension": Use("STEP = @", "[i * STEP for i in range(3)]", "`STEP`"),
    "dict": Use(
        "OPTIONS = {'top_k': @, 'x-api-key': 'k$'}", "OPTIONS['top_k']", "OPTIONS['top_k']"
    ),
    "new key": Use("EXTRA = {'k@': 0}", "dict(**EXTRA)", "`EXTRA`"),
    "large dict": Use("CODES = {n: @ for n in range(5000)}", "CODES[7]", "`CODES`"),
    "nested": Use("SHOTS = [{'a': [[{'b': {@}}]]}]", "SHOTS", "`SHOTS[0]"),
    "long list": Use("ROWS = [{'n': 0}] * 999 + [{'n': @}]", "ROWS[-1]", "`ROWS`"),
    "functions in a list": Use(
        "def last(): return @\nSTEPS = [str, last]", "[f() for f in STEPS]", "the code of `last`"
    ),
    "functions in a long list": Use(
        "def rule(): return @\nRULES = [str] * 99 + [rule]", "RULES[-1]()", "the code of `rule`"
    ),
    "library function": Use("pick = [0, min, max][@]", "pick(1, 2)", "`pick`"),
    "ufunc": Use("wave = [0, numpy.sin, numpy.cos][@]", "wave(0)", "`wave`"),
    "getter": Use("field = operator.itemgetter(@)", "field('abc')", "`field`"),
    "method of a string": Use("fill = 'p@ {}'.format", "fill(0)", "`fill`"),
    "pattern": Use("WORD = re.compile('a{@}')", "WORD.sub('', 'aaa')", "`WORD`"),
    "template": Use("LETTER = string.Template('t@')", "LETTER.substitute()", "`LETTER`"),
    "path": Use("OUT = pathlib.Path('/data/@')", "OUT.name", "`OUT`"),
    "array": Use("WEIGHTS = numpy.arange(6).reshape(2, 3).T * @", "WEIGHTS.sum()", "`WEIGHTS`"),
    "frame": Use(
        "table = pandas.DataFrame({'text': ['a', 't@', None], 'at': pandas.Timestamp(0)})",
        "table.text[1]",
        "`table['text']`",
    ),
    "series": Use("prices = pandas.Series([1.5], index=['i@'])", "prices.idxmax()", "`prices`"),
    "library's model": Use(
        "llm = threading.Thread()\nllm.model = 'm@'\nllm.port = $", "llm.model", "`llm`"
    ),
    "arguments": Use("args = argparse.Namespace(lang='l@', workers=$)", "args.lang", "`args.lang`"),
    "arguments passed on": Use(
        "flags = types.SimpleNamespace(tone=@, quiet=$)\ndef tone_of(it): return it.tone",
        "tone_of(flags)",
        "`flags.tone`",
    ),
    "attribute in a template": Use(
        "who = types.SimpleNamespace(role=@, age=$)\nLINE = 'As {0.role}'",
        "LINE.format(who)",
        "`who.role`",
    ),
    "dataclass": Use(
        """
        @dataclasses.dataclass(slots=True)
        class Limits:
            most: int = @
            threads: int = $
        limits = Limits()
        """,
        "limits.most",
        "`limits.most`",
    ),
    "dataclass as a whole": Use(
        """
        @dataclasses.dataclass
        class Request:
            heat: int
            password: str
        request = Request(@, 'p$')
        """,
        "dataclasses.astuple(request)[0]",
        "`request.heat`",
    ),
    "named tuple": Use(
        "span = collections.namedtuple('Span', 'low high')(@, $)", "span.low", "`span.low`"
    ),
    "model as a whole": Use(
        "class Body(pydantic.BaseModel):\n  effort: int\nbody = Body(effort=@)",
        "body.model_dump()",
        "`body.effort`",
    ),
    "schema": Use(
        """
        class Step(pydantic.BaseModel):
            why: str = pydantic.Field(description='d@')
        class Answer(pydantic.BaseModel):
            steps: list[Step] | None
        """,
        "Answer.model_json_schema()",
        "`Step`",
    ),
    "literal in a schema": Use(
        "class Label(typing.TypedDict):\n  kind: typing.Literal['k@']",
        "typing.get_type_hints(Label)",
        "`Label`",
    ),
    "enum": Use("class Tier(enum.Enum):\n  FAST = 'f@'\ntier = Tier.FAST", "tier.value", "`tier`"),
    "class attribute": Use(
        "class Config:\n  DEPTH = @\n  PORT = $", "Config.DEPTH", "`Config.DEPTH`"
    ),
    "self": Use(
        """
        class Agent:
            def __init__(self):
                self.persona, self.colour, self.lock = @, $, threading.Lock()
            def speak(self):
                with self.lock:
                    return self.voice
            @property
            def voice(self):
                return self.persona
            def paint(self):
                return self.colour + $
        agent = Agent()
        """,
        "agent.speak()",
        "`agent.persona`",
    ),
    "inherited method": Use(
        """
        class Base:
            def greet(self): return @
        class Child(Base):
            def greet(self): return super().greet()
        child = Child()
        """,
        "child.greet()",
        "the code of `Base.greet`",
    ),
    "cached property": Use(
        """
        class Lazy:
            @functools.cached_property
            def ready(self): return @
        lazy = Lazy()
        """,
        "lazy.ready",
        "the code of `Lazy.ready`",
    ),
    "class that is called": Use(
        "class Chat:\n  def __init__(self): self.turns = @", "Chat().turns", "`Chat.__init__`"
    ),
    "objects in a circle": Use(
        "class Node: pass\nnode = Node()\nnode.link, node.mass = node, @",
        "node.link.link.mass",
        "`node.link.mass`",
    ),
    "dict with attributes": Use(
        "class Bag(dict):\n  __getattr__ = dict.get\nbag = Bag(beam=@)", "bag.beam", "`bag['beam']`"
    ),
    "library's decorator": Use(
        "@functools.lru_cache($)\ndef cached(): return @", "cached()", "the code of `cached`"
    ),
    "decorator without wraps": Use(
        "def twice(f): return lambda: 2 * f()\n@twice\ndef half(): return @",
        "half()",
        "the code of `half`",
    ),
    "single dispatch": Use(
        "shown = functools.singledispatch(lambda it: 0)\nshown.register(int, lambda it: @)",
        "shown(0)",
        "the code of `<lambda>`",
    ),
    "method found by its name": Use(
        "class Bot:\n  def say_hi(self): return @\n  def walk(self): return $\nbot = Bot()",
        "getattr(bot, 'say_' + 'HI'.lower())()",
        "the code of `Bot.say_hi`",
    ),
    "ini file": Use(
        "ini = configparser.ConfigParser()\nini['llm'] = {'size': '@', 'password': '$'}",
        "ini['llm']['size']",
        "`ini`",
    ),
    "per_worker": Use("SIZE = @\nloaded = cuepool.per_worker(lambda: SIZE)", "loaded()", "`SIZE`"),
    "secrets in code": Use(
        """
        def connect():
            token = 't$'
            return dict(api_key='k$', retries=@)['retries']
        """,
        "connect()",
        "the code of `connect`",
    ),
    "number that is no secret": Use(
        "max_tokens, HF_TOKEN = @, 'h$'", "(max_tokens, len(HF_TOKEN))", "`max_tokens`"
    ),
    "text that is no secret": Use("stop_token = 's@'", "stop_token", "`stop_token`"),
    # What changes as the job runs starts from another value each time, as if it were saved.
    "counter": Use(
        "done, GAIN = $, @\ndef count():\n  global done\n  done += 1\n  return GAIN",
        "count()",
        "`GAIN`",
    ),
    "counter in a closure": Use(
        """
        def counter(n, bias):
            def bump():
                nonlocal n
                n += 1
                return bias
            return bump
        bump = counter($, @)
        """,
        "bump()",
        "`bias`",
    ),
    "counter in a dict": Use(
        "STATE = {'hits': $, 'mode': @}\ndef hit():\n  STATE['hits'] += 1\n  return STATE['mode']",
        "hit()",
        "`STATE['mode']`",
    ),
    "counter in an object": Use(
        """
        @dataclasses.dataclass
        class Meter:
            spent: int
            unit: int
            def spend(self):
                self.spent += 1
                return self.unit
        meter = Meter($, @)
        """,
        "meter.spend()",
        "`meter.unit`",
    ),
    "cache beside a setting": Use(
        """
        MEMO = {'style': @} | {-n: n for n in range(1, 3 * $)}
        def remember():
            MEMO.update({len(MEMO) + n: n for n in range(60)})
            return MEMO['style']
        """,
        "remember()",
        "`MEMO['style']`",
    ),
    "list of results": Use("seen, MARK = [0] * $, @", "seen.append(0) or MARK", "`MARK`"),
    "column of results": Use(
        """
        sheet = pandas.DataFrame({'given': [@] * 99_999, 'answer': $})
        def note():
            sheet.loc[0, 'answer'] += 1
            return sheet.given[0]
        """,
        "note()",
        "`sheet['given']`",
    ),
    "lazy client": Use(
        """
        session, HOST = None, @
        def connected():
            global session
            session = session or types.SimpleNamespace(at=object())
            return session.at and HOST
        """,
        "connected()",
        "`HOST`",
    ),
}

# Each makes `job` from a function `work`.
ENTRIES = [
    "job = work",
    "job = lambda item: work(item)",
    "job = functools.partial(lambda then, item: then(item), work)",
    "class Job:\n  def run(self, item): return work(item)\njob = Job().run",
    "class Job:\n  @classmethod\n  def run(cls, item): return work(item)\njob = Job.run",
    "class Job:\n  def __call__(self, item): return work(item)\njob = Job()",
    "job = functools.wraps(work)(lambda *given: work(*given))",
    "job = cuepool.Pool(1).wrap(work)",
]


def program(uses, entry="job = work", *, edited=(), noise=1, nested=False):
    """The source of a job that has these uses. Those in `edited` give another value."""
    parts = [IMPORTS]
    for name in uses:
        text = dedent(USES[name].set_up).replace("$", str(noise))
        digit = "2" if name in edited else "1"
        parts.append(re.sub("@(?![a-z])", digit, text))
    result = f"return repr([{', '.join(USES[name].expression for name in uses)}])"
    body = f"def inner():\n  {result}\nreturn inner()" if nested else result
    return "\n".join([*parts, f"def work(item):\n{indent(body, '  ')}", entry])


def laid_out_anew(source, rng):
    """With other indents, comments and blank lines, and line breaks within brackets."""
    lines = ast.unparse(ast.parse(source)).split("\n")
    for place, line in enumerate(lines):
        if " return " in line and rng.random() < 0.7:
            start, _, value = line.partition("return ")
            value = value.replace("), ", "),\n").replace(" or ", "\nor ").replace(" if ", "\nif ")
            lines[place] = f"{start}return (  # why\n{value}\n)"
    return "".join(line + rng.choice(["\n", "\n\n", "\n# a note\n"]) for line in lines)


def load(source, monkeypatch, name="script"):
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(source, vars(module))
    return module


def run(module, path, items="ab", **options):
    return resume(Journal(path, **options), items, module.job)
