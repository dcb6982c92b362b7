"""A reply shows what a notebook would, and IPython's everyday magics do what they do there."""

import base64
import io
import re

import pytest
from PIL import Image

SHOWN = {
    r'print("10%\r20%\rdone")': "done\n",
    r'print("longer\rab")': "abnger\n",
    r'print("longer\r\x1b[Kab")': "ab\n",
    r'print("ab\bc")': "ac\n",
    r'print("\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\")': "red link\n",
    r'print("a: 1\nb: 1"); print("\x1b[2A\x1b[2Ka: 2\nb: 2")': "a: 2\nb: 2\n",
    r'print("kept\x1b[2J\x1b[H")': "kept\n",
    r'print("a,b\r\n1,2\r\n\tx\0", end="")': "a,b\r\n1,2\r\n\tx\0",
    r'print("\x1b]never closed\nnext")': "\nnext\n",
    r'import sys; print("1\r2", file=sys.stderr)': "[stderr]\n2\n",
    r'"a\rb"': r"'a\rb'",
    "    # note\n    if True:\n        x = '''a\n    b'''\n    x": r"'a\nb'",
    "# note\n\tx = 2\n\tx * 3": "6",
    ">>> def f(n):\n...     return n + 1\n...\n>>> f(1)": "2",
    "    >>> 1 + 1": "2",
    "In [1]: for n in (1, 2):\n   ...:     print(n)": "1\n2\n",
    "def f():\n    '''\n    >>> f()\n    '''\n    ...\nf.__doc__.strip()": "'>>> f()'",
    "%%html\n<b>bold</b>": "<b>bold</b>\n",
    "%%markdown\n# Title": "# Title\n",
    "a = b = [1]; c = [1]\n%xdel a\n%who": "c\n",
    "ab = ac = d = 1\n%reset_selective -f ^a\n%who": "d\n",
    "%precision 2\n1 / 3": "0.33",
    "def f(x=1):\n    'Doc.'\n%pdef f\n%pdoc f\nf??": "f(x=1)\nDoc.\ndef f(x=1):\n    'Doc.'\n",
    "%pushd -q /tmp\n%popd\n%dirs": "/home/pyodide\n[]",
    "get_ipython().run_line_magic('env', 'A=1'); get_ipython().getoutput('echo a'), get_ipython().magic('env A')": (
        "(['a'], '1')"
    ),
    "get_ipython().run_cell_magic('capture', 'c', 'print(1)'); get_ipython().user_ns['c'].stdout": r"'1\n'",
    "get_ipython().register_magic_function(lambda line: line * 2, 'line', 'twice')\n%twice ab": "'abab'",
    "%matplotlib inline\n%config InlineBackend.figure_format = 'retina'\n%load_ext autoreload": "(no output)",
}


@pytest.mark.parametrize("code", SHOWN)
def test_what_a_cell_shows(client, code):
    assert client.ok(code) == SHOWN[code]


@pytest.mark.parametrize("code", ["%matplotlib widget", "%config Completer.use_jedi = False", "%load_ext absent"])
def test_a_setting_that_cannot_be_obeyed_says_so(client, code):
    assert re.fullmatch(r"1\n\[.*(has no effect|was not loaded).*\]", client.ok(f"{code}\n1"))


def test_libraries_find_no_ipython_shell(client):
    reply = client.run("eval(compile('get_ipython()', '/lib/python3.14/site-packages/library.py', 'eval'))")
    assert "NameError" in reply


def test_ipythons_own_names_reach_the_same_shell(client):
    code = """
from IPython import get_ipython as find
from IPython.core.magic import register_cell_magic
@register_cell_magic
def shout(line, cell): return cell.upper()
find() is get_ipython()"""
    assert client.ok(code, timeout_ms=200_000) == "True"
    assert client.ok("%%shout\nhi") == "'HI'"


def test_prun(client):
    reply = client.ok("%%prun -s cumulative -l needle\ndef needle(): pass\nfor _ in range(7): needle()")
    assert "Ordered by: cumulative time" in reply and re.search(r"\n +7 .*\(needle\)", reply)
    assert client.ok("stats = %prun -q -r needle()\nstats.total_calls > 0") == "True"


def test_xmode(client):
    client.ok("def divide(top, bottom): return top / bottom")
    assert client.run("%xmode minimal\ndivide(7, 0)").endswith("Minimal\nZeroDivisionError: division by zero\n")
    assert "bottom = 0" in client.run("%xmode Verbose\ndivide(7, 0)")
    assert "bottom = 0" in client.ok("%tb")
    assert "bottom = 0" not in client.run("%xmode Plain\ndivide(7, 0)")
    assert "takes one of" in client.run("%xmode loud")


def test_load_shows_a_file_and_runs_it(client):
    client.ok("open('lib.py', 'wb').write('\\ufeffname = \"é\"\\r\\n'.encode());")
    assert client.ok("%load lib.py\nname") == "name = \"é\"\n'é'"
    assert client.ok("%history").endswith("%load lib.py\nname\n%history\n")


FIRST = """
import functools
LIMIT = gone = 1
def logged(function):
    @functools.wraps(function)
    def wrapper(): return function()
    return wrapper
@logged
def rate(): return 10
class Base:
    def area(self): return 1
class Shape(Base):
    def area(self): return super().area() + 10
"""
SECOND = FIRST.replace("10", "200").replace("LIMIT = gone = 1", "LIMIT = 2") + "    def name(self): return 'new'\n"


def edit(client, source):
    assert not client.call("write_file", path="rates.py", content=source).is_error


def test_autoreload_updates_functions_classes_and_objects(client):
    edit(client, FIRST)
    client.ok("%load_ext autoreload\n%autoreload 2\nimport rates\nfrom rates import Shape, rate\nshape = Shape()")
    edit(client, SECOND)
    code = "rate(), shape.area(), shape.name(), Shape().area(), rates.LIMIT, hasattr(rates, 'gone')"
    assert client.ok(code) == "(200, 201, 'new', 201, 2, False)"
    edit(client, SECOND.replace("200", "3000"))
    assert client.ok(code) == "(3000, 3001, 'new', 3001, 2, False)"

    edit(client, "def broken(:")
    reply = client.ok("rates.rate()")
    assert "autoreload of rates failed" in reply and "SyntaxError" in reply and reply.endswith("3000")
    assert client.ok("rates.rate()") == "3000"


def test_autoreload_reloads_only_when_and_what_it_is_told(client):
    edit(client, FIRST)
    client.ok("import rates")
    edit(client, SECOND)
    for setting in ("pass", "%autoreload 1", "%autoreload 2\n%aimport -rates"):
        client.ok(setting)
        assert client.ok("rates.LIMIT") == "1"
    assert client.ok("%autoreload 0\n%aimport rates\n%autoreload\nrates.LIMIT") == "2"


def picture_of(reply):
    [image] = reply.images
    return Image.open(io.BytesIO(base64.b64decode(image["data"]))).convert("RGB")


SQUARE = '<svg width="400" height="200"><rect width="200" height="200" fill="#00f"/></svg>'


@pytest.mark.parametrize(
    "code",
    [
        f"%%svg\n{SQUARE}",
        f"class Drawing:\n    def _repr_svg_(self): return {SQUARE!r}\nDrawing()",
        f"class Art:\n    def _repr_mimebundle_(self, **_): return {{'image/svg+xml': {SQUARE!r}}}\ndisplay(Art())",
    ],
    ids=["magic", "method", "bundle"],
)
def test_svg_comes_back_as_a_picture(client, code):
    picture = picture_of(client.ok(code))
    assert (picture.size, picture.getpixel((9, 9)), picture.getpixel((390, 9))) == ((400, 200), (0, 0, 255), (255,) * 3)


def test_svg_has_its_text_whatever_font_it_names(client):
    svg = '<svg width="300" height="60"><text y="50" font-size="50" font-family="Arial">{}</text></svg>'
    latin, cjk, other = (picture_of(client.ok(f"%%svg\n{svg.format(text)}")) for text in ("Hello", "東京", "大阪"))
    assert latin.convert("L").getextrema() == (0, 255) and cjk.tobytes() != other.tobytes()


def test_svg_reads_no_file_of_the_hosts(client, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "black.png")
    inline = "data:image/png;base64," + base64.b64encode((tmp_path / "black.png").read_bytes()).decode()
    svg = '%%svg\n<svg width="9" height="9"><image width="9" height="9" href="{}"/></svg>'
    assert picture_of(client.ok(svg.format(inline))).getpixel((99, 99)) == (0, 0, 0)
    assert picture_of(client.ok(svg.format(tmp_path / "black.png"))).getpixel((99, 99)) == (255, 255, 255)


def test_bad_svg_comes_back_as_text_with_the_reason(client):
    reply = client.ok("%%svg\n<svg><rect></svg>")
    assert reply.startswith("<svg><rect></svg>\n[This SVG could not be drawn: ") and not reply.images


def kept_in(reply):
    return re.search(r"output (?:is|are) in (\S+)\]", reply)[1]


def test_output_that_is_cut_is_kept_in_a_file(client):
    reply = client.ok("import sys\nfor n in range(20_000): print(f'wait\\rrow {n}')\nprint('é', file=sys.stderr)\n42")
    assert "characters cut" in reply and "row 10000\n" not in reply and "Files written" not in reply
    expected = "''.join(f'row {n}\\n' for n in range(20_000)) + '[stderr]\\né\\n42'"
    assert client.ok(f"import os; open({kept_in(reply)!r}).read() == {expected}, os.listdir()") == "(True, ['.output'])"
    assert client.call("read_file", path=kept_in(reply)).startswith("row 0\nrow 1\n")
    assert "output" not in client.ok("print('x' * 23_000)")


def test_the_output_of_a_call_that_is_undone_or_in_the_background_is_kept_too(client):
    undone = client.run("import os; print('x' * 50_000); os._exit(1)")
    client.ok("print('y' * 60_000)", background=True)
    paths = [kept_in(undone), kept_in(client.call("get_output", wait_ms=60_000))]
    assert client.ok(f"import os; [os.path.getsize(path) for path in {paths}]") == "[50001, 60001]"


def test_kept_output_is_bounded(client):
    for _ in range(5):
        client.ok("print('x' * 30_000)")
    reply = client.ok("print('x' * 17 * 2**20)")
    assert "The first 16 MiB" in reply
    code = f"import os; os.path.getsize({kept_in(reply)!r}) / 2**20, len(os.listdir('.output'))"
    assert client.ok(code) == "(16.0, 4)"


def test_output_that_cannot_be_kept_says_so(client):
    reply = client.ok("open('.output', 'w').close(); x = 1; print('x' * 30_000)")
    assert "could not be kept in a file" in reply and client.ok("x") == "1"
