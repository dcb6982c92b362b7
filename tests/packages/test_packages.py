"""Packages install on request or at import, and bad ones leave everything whole."""

import itertools
import subprocess
import threading
import time

import pytest
from harness import Server, command, eventually
from harness.packages import SOURCE, WHEELS, Index, cache_without_packages, wheel

NUMBERS = itertools.count()
SIX = "six-1.17.0-py2.py3-none-any.whl"


@pytest.fixture(scope="module")
def index():
    with Index(login="reader:s3cret/word") as index:
        yield index


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return cache_without_packages(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def server(index, cache, tmp_path_factory):
    url = index.url.replace("//", "//reader:s3cret%2Fword@")
    flags = ["--streamable", "--port", 0, *SOURCE, "--index-url", url, "--cache-dir", cache]
    with Server(*flags, cwd=tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def name():
    """The name of a package which the server has not heard of."""
    return f"sample{next(NUMBERS)}"


@pytest.fixture
def own_cache(tmp_path):
    return ["--cache-dir", cache_without_packages(tmp_path / "cache")]


def wheels_in(cache):
    return {*cache.glob("wheels/*"), *cache.glob(".partial-*")}


def test_an_import_loads_a_package_quietly(client, index):
    index.add("tabulate", "0.1")
    assert client.ok("import dateutil, tabulate; dateutil.__version__, tabulate.VERSION") == "('2.9.0.post0', '0.1')"


def test_a_name_is_never_guessed_from_an_import(client, index, name):
    index.add(name)
    reply = client.run(f"import {name}")
    assert reply.is_error and "ModuleNotFoundError" in reply and "%pip install" in reply
    assert not any(name in path for path in index.requests)
    client.ok(f"%pip install {name}\nimport {name}")


LIBRARY = """
def import_optional_dependency(name, errors="raise"):
    try: return __import__(name)
    except ImportError: return "use pip"
class DataFrame:
    def probe(self): return import_optional_dependency("simpy", errors="ignore")
    def style(self): return import_optional_dependency("simpy", errors="ignore").VERSION
    def save(self): return import_optional_dependency("xlwt")
"""


def test_a_library_gets_what_it_needs_and_not_what_it_probes_for(client, index, name):
    index.add(name, files={f"{name}/frame.py": LIBRARY})
    index.add("simpy")
    client.ok(f"from {name}.frame import *; table = DataFrame()", packages=[name])
    assert client.ok("table.probe(), table.style()") == "('use pip', '1.0')"
    assert "[A library needs xlwt, and installing it failed" in client.ok("table.save()")


@pytest.mark.parametrize(
    "way",
    [
        "%pip install -q 'NAME<2'",
        "!pip install NAME==1.0 2>&1 | tail -1",
        "import sys\n!{sys.executable} -m pip install --no-cache-dir NAME~=1.0",
        "open('r.txt', 'w').write('# pinned\\nNAME<2  # why')\n%pip install -r r.txt",
        "import micropip\nawait micropip.install(['NAME<2'], keep_going=True)",
        "# /// script\n# dependencies = [\n#   'NAME<2',\n#   'absent; sys_platform == \"win32\"',\n# ]\n# ///",
        "packages",
    ],
)
def test_every_way_to_install_takes_specifiers_and_brings_dependencies(client, index, name, way):
    index.add(name, "1.0", requires=[f"{name}_part>=1", "six", "absent; sys_platform == 'win32'"])
    index.add(name, "2.0")
    index.add(f"{name}_part", "1.5")
    code, arguments = ("", {"packages": [f"{name}<2"]}) if way == "packages" else (way.replace("NAME", name), {})
    check = f"\nimport {name}, {name}_part\n{name}.VERSION, {name}_part.VERSION"
    assert client.ok(code + check, **arguments).splitlines()[0] == "('1.0', '1.5')"
    assert "six==1.17.0" in client.ok("%pip list")


def test_installed_packages_have_metadata(client, index, name):
    index.add(name, "3.1")
    code = f"import importlib.metadata as m, micropip\nm.version('{name}'), micropip.list()['{name}'].version"
    assert client.ok(code, packages=[name]) == "('3.1', '3.1')"


def test_extras(client, index, name):
    index.add(name, requires=[f"{name}_plus; extra == 'all-of-it'"], extras=["all-of-it"])
    index.add(f"{name}_plus")
    assert client.run(f"import {name}_plus", packages=[name]).is_error
    client.ok(f"import {name}_plus", packages=[f"{name}[all_of_it]"])


def test_prereleases_and_yanked_releases_come_only_on_request(client, index, name):
    index.add(name, "1.0")
    index.add(name, "1.1", attributes='data-yanked="broken"')
    index.add(name, "1.2", attributes='data-requires-python="&gt;=3.99"')
    index.add(name, "2.0rc1")
    assert client.ok(f"%pip install {name}\n%pip list") == f"{name}==1.0\n"
    assert client.ok(f"%pip install {name}==1.1\n%pip list") == f"{name}==1.1\n"
    assert client.ok(f"%pip install -U --pre {name}\n%pip list") == f"{name}==2.0rc1\n"


def test_a_later_requirement_narrows_an_earlier_choice(client, index, name):
    index.add(name, "1.0", requires=[f"{name}_base<2"])
    index.add(name, "2.0", requires=[f"{name}_base>=2"])
    index.add(f"{name}_base", "1.0")
    index.add(f"{name}_base", "2.0")
    index.add(f"{name}_user", requires=[f"{name}<2"])
    listing = client.ok("%pip list", packages=[name, f"{name}_user"])
    assert listing.split() == [f"{name}==1.0", f"{name}-base==1.0", f"{name}-user==1.0"]


def test_an_older_release_is_taken_when_the_newest_cannot_be(client, index, name):
    index.add(name, "1.0")
    index.add(name, "2.0", requires=[f"{name}_base>=2"])
    index.add(f"{name}_base", "1.0")
    index.add(f"{name}_base", "2.0")
    assert client.ok("%pip list", packages=[name, f"{name}_base<2"]).split() == [f"{name}==1.0", f"{name}-base==1.0"]


NATIVE = "cp314-cp314-manylinux_2_28_x86_64"


@pytest.mark.parametrize("obstacle", ["a newer release that is native", "a native package", "one further down"])
def test_the_newest_release_whose_dependencies_run_here_is_taken(client, index, name, obstacle):
    index.add(f"{name}_base", "1.0")
    index.add(f"{name}_base", "2.0", tag=NATIVE)
    index.add(f"{name}_native", tag=NATIVE)
    index.add(f"{name}_middle", requires=[f"{name}_native"])
    need = f"{name}_" + ("base>=2" if "newer" in obstacle else "native" if "package" in obstacle else "middle")
    for version, requirement in {"1.0": "", "2.0": f"{name}_base", "3.0": need, "4.0": need}.items():
        index.add(name, version, requires=filter(None, [requirement]))
    listing, _, note = client.ok("%pip list", packages=[name]).partition("[")
    assert listing.split() == [f"{name}==2.0", f"{name}-base==1.0"]
    assert note.startswith(f"{name} 2.0 was installed and not 4.0, as {name}-") and "cannot run here" in note


def test_stepping_back_reads_metadata_alone_where_the_index_offers_it_and_has_an_end(client, index, name):
    index.add(f"{name}_native", tag=NATIVE)
    for version in range(1, 41):
        filename = index.add(name, f"{version}.0", requires=[f"{name}_native"], attributes='data-core-metadata="true"')
        index.files[f"{filename}.metadata"] = f"Requires-Dist: {name}_native".encode(), ""
    reply = client.run("", packages=[name])
    assert f"{name}-native (which {name} needs): it has no pure-Python or WebAssembly wheel" in reply
    requests = [path for path in index.requests if f"/{name}-" in path]
    assert sum(path.endswith(".whl") for path in requests) == 1 and len(requests) < 35


def test_a_package_that_cannot_run_names_one_that_can(client, index):
    index.add("psycopg2", tag=NATIVE)
    index.add("pdf2image")
    assert "pdf2image cannot run here; use pypdfium2" in client.run("import pdf2image")
    assert "use pdfplumber" in client.run("import tabula")
    assert "psycopg2 cannot run here; use pg8000" in client.run("%pip install psycopg2")
    assert "use pypdfium2" in client.ok("%pip install pdf2image\nimport pdf2image")


def test_a_wheel_that_only_the_package_source_lacks_is_not_said_to_be_unable_to_run(client, index, name):
    index.add("bcrypt", "5.0.0", tag=NATIVE)
    index.add(name, "1.0")
    index.add(name, "2.0", requires=["bcrypt"])
    for reply in (client.run("import bcrypt"), client.run("", packages=[name])):
        assert "it runs here as Pyodide's build" in reply and "--package-base-url" in reply, reply
        assert "cannot run here" not in reply


@pytest.mark.parametrize("faults", [[500, 503], ["reset", 502, 429]])
def test_a_download_is_tried_again(client, index, name, faults):
    filename = index.add(name)
    index.faults.update({name: faults.copy(), filename: faults.copy()})
    cuts = [cut_short]
    index.senders[filename] = lambda output, body: (cuts.pop() if cuts else type(output).write)(output, body)
    client.ok(f"import {name}", packages=[name])


def test_a_lasting_fault_is_named_and_a_refusal_is_not_tried_again(client, index, name):
    index.faults[name] = [503] * 5
    assert "answered 503 Service Unavailable, in 5 tries" in client.run("", packages=[name])
    index.faults[name] = [403, 403]
    assert "answered 403" in client.run("", packages=[name]) and index.faults[name] == [403]


def test_links_resolve_against_the_address_after_redirects(serve, own_cache):
    with Index() as front, Index() as index:
        index.add("sample")
        front.faults["sample"] = [f"{index.url}/sample/"]
        flags = [*SOURCE, "--index-url", front.url, *own_cache]
        assert command("fetch", "sample", *flags).stdout == "sample 1.0\n"
    assert command("fetch", "sample", "--offline", *flags).stdout == "sample 1.0\n"


@pytest.mark.parametrize("damage", [lambda old: old[:100], lambda old: bytes(len(old))], ids=["cut", "zeroed"])
def test_a_wheel_that_is_damaged_while_the_server_runs_is_fetched_again(client, index, cache, name, damage):
    padding = {f"{name}/{letter}.txt": letter * 20_000 for letter in "ab"}
    index.add(name, files={f"{name}/late.py": "VALUE = 7", **padding})
    before = wheels_in(cache)
    client.ok("import pkgutil", packages=[name])
    [entry] = wheels_in(cache) - before
    whole = entry.read_bytes()
    for code in (f"import {name}.late; {name}.late.VALUE", f"len(pkgutil.get_data('{name}', 'b.txt')) // 2857"):
        entry.write_bytes(damage(whole))
        assert client.ok(code) == "7"
        assert entry.read_bytes() == whole


def test_a_conflict_names_both_sides_and_installs_nothing(client, index, name):
    index.add(name, "1.0")
    index.add(name, "2.0")
    index.add(f"{name}_user", requires=[f"{name}<2"])
    reply = client.run("", packages=[f"{name}>=2", f"{name}_user"])
    assert reply.is_error and "conflict" in reply and f"{name}-user" in reply and f"{name}>=2" in reply
    assert client.ok("%pip list") == "(no output)"


def test_a_version_is_replaced_only_until_it_is_imported(client, index, name):
    index.add(name, "1.0", files={f"{name}/old.py": ""})
    index.add(name, "2.0")
    client.ok("", packages=[f"{name}==1.0"])
    code = f"import os, {name}; {name}.VERSION, os.listdir({name}.__path__[0])"
    assert client.ok(code, packages=[f"{name}==2.0"]) == "('2.0', ['__init__.py'])"
    assert "already imported" in client.run("", packages=[f"{name}==1.0"])


def test_uninstall(client, index, name):
    index.add(name)
    client.ok(f"%pip install {name}\n%pip uninstall -y {name}")
    assert client.run(f"import {name}").is_error
    client.ok(f"import {name}", packages=[name])


def test_a_wheel_from_a_file_stays_with_its_session(client, server, cache, index, name):
    index.add(f"{name}_part")
    client.ok("import micropip", packages=[f"{name}_part"])
    before = wheels_in(cache)
    filename, content = wheel(name, requires=[f"{name}_part", "absent; sys_platform == 'win32'"])
    client.ok(f"open({filename!r}, 'wb').write({content!r})\n%pip install ./{filename}\nimport {name}")
    assert server.connect("streamable").initialize().run(f"import {name}").is_error
    assert wheels_in(cache) == before

    filename, content = wheel(f"{name}_bad", files={"../escaped.py": ""})
    assert "leaves its folder" in client.run(f"open({filename!r}, 'wb').write({content!r})\n%pip install {filename}")


def test_a_wheel_from_a_url_obeys_the_network_policy(client, serve, cache):
    with Index() as site:
        url = f"{site.origin}/files/{site.add('sample')}"
        refusal = client.run("", packages=[url])
        assert refusal.is_error and "--allow-host" in refusal and site.requests == [], refusal

        before = wheels_in(cache)
        allowed = serve("--allow-host", f"127.0.0.1:{site.server_port}", "--cache-dir", cache).stdio.initialize()
        assert "SHA-256" in allowed.run("", packages=[f"{url}#sha256={'0' * 64}"])
        assert allowed.ok("import sample; sample.VERSION", packages=[f"sample @ {url}"]) == "'1.0'"
        assert wheels_in(cache) == before


def cut_short(output, body):
    output.write(body[:-50])


BAD = {
    "unknown": (None, "no such package"),
    "native": ({"tag": "cp314-cp314-manylinux_2_28_x86_64"}, "no pure-Python or WebAssembly wheel"),
    "wrong hash": ({"sha256": "0" * 64}, "SHA-256"),
    "cut short": ({}, "cut short"),
    "cut short, with no hash": ({"sha256": ""}, "cut short"),
    "parent path": ({"files": {"../../escaped.py": ""}}, "leaves its folder"),
    "absolute path": ({"files": {"/escaped.py": ""}}, "leaves its folder"),
    "file and folder": ({"files": {"both": "", "both/inner.py": ""}}, "both a file and a folder"),
    "missing dependency": ({"requires": ["absent"]}, "absent (which sample"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_package_is_a_clear_error(client, index, cache, name, fault):
    options, message = BAD[fault]
    if options is not None:
        filename = index.add(name, **options)
    if fault.startswith("cut short"):
        index.senders[filename] = cut_short
    client.ok("kept = 1")
    before = wheels_in(cache)
    reply = client.run("kept = 2", packages=[name])
    assert reply.is_error and message in reply and name in reply and "_sandbox" not in reply, reply
    assert fault == "missing dependency" or wheels_in(cache) == before
    assert not list(cache.parent.rglob("escaped.py"))
    assert client.ok("%pip list\nkept") == "1"

    index.add(name, "1.1")
    assert client.ok(f"import {name}; {name}.VERSION", packages=[name]) == "'1.1'"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("%pip install 'two words'", "not a requirement"),
        ("%pip install git+https://host.invalid/a/b.git", "only wheels"),
        ("%pip install 'a @ https://host.invalid/a.tar.gz'", "only wheels"),
        ("%pip install six==99", "some that do: 1.17.0"),
        ("%pip install -i http://host.invalid six", "--index-url"),
        ("import micropip; await micropip.install('six', index_urls='http://host.invalid')", "--index-url"),
        ("# /// script\n# dependencies = [\n# ///", "not valid TOML"),
    ],
)
def test_a_bad_request_is_a_clear_error(client, code, message):
    reply = client.run(code)
    assert reply.is_error and message in reply, reply


def test_credentials_reach_the_index_and_not_the_session(client, server, index, name):
    index.add(name)
    client.ok("import micropip", packages=[name])
    failure = client.run("", packages=["absent"])
    search = """
import ctypes, pyodide_js, re
size = pyodide_js._module.HEAPU8.length
heap = (ctypes.c_char * (size - 8)).from_address(8)
planted = "s3cre" + str(7)
[bool(re.search(b"s3cre[%s]" % end, heap)) for end in (b"t", b"7")]"""
    assert client.ok(search) == "[False, True]"
    assert "s3cret" not in failure + server.log + str(client.tools())
    ask = "from _sandbox import broker; broker.request({'resolver': {'page': {'url': %r}}})"
    assert "PermissionError" in client.run(ask % f"{index.url}/{name}/")


def test_a_password_without_a_user_is_a_credential_too():
    with Index(login=":s3cret") as source:
        source.files = {path.name: (b"wheel", "") for path in WHEELS.glob("numpy-*")}
        report = command("doctor", "--package-base-url", source.origin.replace("//", "//:s3cret@") + "/files")
    assert f"packages: from {source.origin}/files/" in report.stdout and "s3cret" not in report.stdout + report.stderr


def test_an_install_is_undone_with_its_call(client, index, name):
    index.add(name)
    assert client.run("import os; os._exit(1)", packages=[name]).is_error
    assert client.run(f"import {name}").is_error
    client.ok(f"import {name}", packages=[name])


def test_a_download_reports_progress_and_is_not_timed(client, index, name):
    resume = threading.Event()

    def stall(output, body):
        output.write(body[:50])
        resume.wait(60)
        output.write(body[50:])

    index.senders[index.add(name)] = stall
    arguments = {"code": f"import {name}", "packages": [name], "timeout_ms": 2000}
    call = client.start("tools/call", {"name": "run_python", "arguments": arguments, "_meta": {"progressToken": 1}})
    eventually(lambda: f"downloading {name}-1.0" in str(client.notifications))
    time.sleep(2.5)
    resume.set()
    assert not client.reply(call).is_error
    assert client.run("while True: pass", timeout_ms=100).is_error


def test_a_damaged_cache_entry_is_downloaded_again(own_cache):
    assert command("fetch", "six", *SOURCE, *own_cache).stdout == "six 1.17.0\n"
    [entry] = wheels_in(own_cache[1])
    entry.write_bytes(entry.read_bytes()[:100])
    assert command("run", "-c", "import six", *SOURCE, *own_cache).returncode == 0
    assert entry.read_bytes() == (WHEELS / SIX).read_bytes()


@pytest.mark.parametrize("source", ["lacks it", "refuses", "has it", "has other bytes"])
def test_the_index_stands_in_for_the_package_source(own_cache, source):
    with Index() as index, Index(login="a:b" if source == "refuses" else None) as base:
        index.add("six", "1.16.0")
        if source.startswith("has"):
            base.files[SIX] = (WHEELS / SIX).read_bytes() + b"x" * (source == "has other bytes"), ""
        flags = ["--package-base-url", f"{base.origin}/files", "--index-url", index.url, *own_cache]
        result = command("fetch", "six", *flags)
    assert result.stdout == {"has it": "six 1.17.0\n", "has other bytes": ""}.get(source, "six 1.16.0\n")
    assert ("SHA-256" in result.stderr) == (source == "has other bytes") == bool(result.returncode)


def test_offline_uses_what_was_fetched_and_asks_nobody(serve, own_cache):
    with Index() as index:
        index.add("tabulate", "1.0", requires=["part"])
        index.add("tabulate", "2.0")
        index.add("part", sha256="")
        index.add("other")
        flags = [*SOURCE, "--index-url", index.url, *own_cache]
        assert command("fetch", "tabulate<2", *flags).stdout == "tabulate 1.0\npart 1.0\n"
        index.requests.clear()
        client = serve("--offline", *flags).stdio.initialize()
        assert client.ok("import tabulate, part; tabulate.VERSION") == "'1.0'"
        for missing in ("other", "tabulate==2.0"):
            assert "pyodide-mcp fetch" in client.run("", packages=[missing])
        assert index.requests == []


def test_a_proxy_is_used(own_cache):
    with Index() as proxy, Index() as index:
        proxy.add("sample", "2.0")
        index.add("sample", "1.0")
        flags, env = ["fetch", "sample", *SOURCE, "--index-url", index.url, *own_cache], {"HTTP_PROXY": proxy.origin}
        assert command(*flags, env=env).stdout == "sample 2.0\n"
        assert command(*flags, env={**env, "NO_PROXY": "127.0.0.1"}).stdout == "sample 1.0\n"


def test_a_private_authority_is_trusted_only_when_named(own_cache, tmp_path):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    for line in ("-subj /CN=ca -keyout ca.key -out ca.pem", f"-subj /CN=index -keyout key.pem -out cert.pem {leaf}"):
        subprocess.run(f"{new} {line}".split(), cwd=tmp_path, check=True, capture_output=True)
    with Index(certificate=(tmp_path / "cert.pem", tmp_path / "key.pem")) as index:
        index.add("sample")
        flags, env = ["fetch", "sample", *SOURCE, *own_cache], {"PIP_INDEX_URL": index.url}
        assert "certificate" in command(*flags, env=env).stderr
        assert command(*flags, env={**env, "SSL_CERT_FILE": tmp_path / "ca.pem"}).stdout == "sample 1.0\n"


def test_a_full_cache_is_a_clear_error(serve, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = f'mount -t tmpfs -o size=1m none {small} && exec "$@"'
    launcher = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    server = serve(*SOURCE, "--cache-dir", small, launcher=launcher)
    client = server.stdio.initialize()
    reply = client.run("kept = 1\nimport numpy")
    assert reply.is_error and "cannot write to the cache" in reply and "No space left" in reply, reply
    assert client.ok("import six; kept") == "1"
