"""What the site has beyond the pages in docs/, which stay plain Markdown. mkdocs.yml loads this.

- Each section of reference.md gets a page with the docstrings of the names in its first column.
- Inline code that is a public name links to its entry.
- A file outside docs/ that a page links to is copied, so that the link works on the site too.
"""

import inspect
import json
import posixpath
import re
from functools import cache
from operator import attrgetter
from pathlib import Path

import griffe
from markdown.extensions.toc import slugify
from mkdocs.structure.files import File

import cuepool

ROOT = Path(__file__).parent.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


@cache
def sections():
    """The names under each heading of reference.md."""
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    found = {}
    for section in text.split("\n## ")[1:]:
        first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, flags=re.MULTILINE))
        found[section.partition("\n")[0]] = re.findall(r"`([\w.]+)`", first_cells)
    return found


def public_names():
    return [name for names in sections().values() for name in names]


def page_of(title):
    return f"reference/{slugify(title, '-')}.md"


def entry_for(name):
    options = {
        "heading": name,
        # The other classes are made by cuepool, so their constructors are no part of the API.
        "merge_init_into_class": "Args:" in (attrgetter(name)(cuepool).__doc__ or ""),
        "inherited_members": name != "Pipeline",  # its operators are listed under Stream
    }
    return f"::: cuepool.{name}\n    options: {json.dumps(options)}"


# MkDocs' hooks


def on_config(config):
    reference = next(it["Reference"] for it in config.nav if "Reference" in it)
    reference.extend({title: page_of(title)} for title in sections())


def on_files(files, config):
    for title, names in sections().items():
        text = "\n\n".join([f"# {title}", *map(entry_for, names)])
        files.append(File.generated(config, page_of(title), content=text))
    index = files.get_file_from_path("reference.md")
    index.content_string += f"\n## Rules for every call\n\n{inspect.getdoc(cuepool)}\n"
    for page in list(files.documentation_pages()):
        if page.generated_by is None:
            text, path = page.content_string, f"docs/{page.src_uri}"
            page.content_string = with_site_links(text, path, files, config)


def site_path(path):
    return path.removeprefix("docs/") if path.startswith("docs/") else f"source/{path}.md"


def with_site_links(text, path, files, config):
    """`path` is where `text` is in the repository. A broken link is left for MkDocs to report."""

    def relinked(link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        if not (ROOT / target).exists():
            return link[0]
        if not target.startswith("docs/") and site_path(target) not in files.src_uris:
            copy = File.generated(config, site_path(target), content="")
            files.append(copy)
            copy.content_string = copy_of(target, files, config)
        return posixpath.relpath(site_path(target), posixpath.dirname(site_path(path)) or ".")

    parts = re.split(r"(^```.*?^```)", text, flags=re.DOTALL | re.MULTILINE)
    parts[::2] = [LINK.sub(relinked, prose) for prose in parts[::2]]
    return "".join(parts)


def copy_of(path, files, config):
    source = ROOT / path
    if source.suffix == ".md":
        return with_site_links(source.read_text(encoding="utf-8"), path, files, config)
    if source.is_dir():
        text = "\n".join(sorted(it.name for it in source.glob("[!_.]*")))
    else:
        text = source.read_text(encoding="utf-8")
    language = "python" if source.suffix == ".py" else "text"
    return f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n`````{language}\n{text}\n`````\n"


def on_page_content(html, **_):
    def linked(found):
        if found["name"] is None or not has_entry(found["name"]):
            return found[0]
        return f'<autoref identifier="cuepool.{found["name"]}">{found[0]}</autoref>'

    unlinkable = r"<(a|autoref|pre|h\d)\b.*?</\1>"
    code = r"<code>(?:help\()?(?:cuepool\.)?(?P<name>[\w.]+)\)?</code>"
    return re.sub(f"{unlinkable}|{code}", linked, html, flags=re.DOTALL)


def has_entry(name):
    owner, _, member = name.rpartition(".")
    if owner in public_names():
        return inspect.isroutine(getattr(attrgetter(owner)(cuepool), member, None))
    return name in public_names()


# mkdocstrings' extension


class AsImported(griffe.Extension):
    """Shows what `help()` does, since names, options and some docstrings are set on import."""

    def on_package(self, *, pkg, **_):
        for name in public_names():
            thing = attrgetter(name)(cuepool)
            module, _, short = name.rpartition(".")
            home = thing.__module__ if module else f"cuepool{cuepool._HOME_OF[name]}"
            entry = pkg.modules_collection[f"{home}.{short}"]
            if home != f"cuepool.{module}":
                parent = pkg[module] if module else pkg
                parent.members[short] = griffe.Alias(short, entry, parent=parent)
            if entry.is_class:
                entry.docstring.value = inspect.getdoc(thing)
                for member in entry.all_members.values():
                    if member.is_function:
                        self._update(member, getattr(thing, member.name))

    def _update(self, member, method):
        function = member.final_target if member.is_alias else member
        if method.__doc__ and not member.name.startswith("_"):
            function.docstring = griffe.Docstring(method.__doc__, parent=function, parser="google")
        if hasattr(method, "__signature__"):
            function.parameters = griffe.Parameters(
                *map(self._parameter, method.__signature__.parameters.values())
            )

    def _parameter(self, given):
        default = "..." if given.default is ... else repr(given.default)
        return griffe.Parameter(
            given.name,
            annotation=None if given.annotation is given.empty else given.annotation,
            kind=griffe.ParameterKind[given.kind.name.lower()],
            default=None if given.default is given.empty else default,
        )
