"""Each picture comes back once, in a form that clients accept."""

import base64
import io
import json

import pytest
from harness import command
from harness.packages import SOURCE
from PIL import Image

IMPORTS = "import matplotlib, matplotlib.pyplot as plt, numpy as np, os; from PIL import Image"


@pytest.fixture(scope="module")
def warm(server):
    client = server.connect("streamable").initialize()
    client.ok(f"{IMPORTS}; plt.plot([1]);", timeout_ms=300_000)
    yield client
    client.close()


@pytest.fixture
def run(warm):
    """Runs code in a copy of a session that has drawn before."""
    assert not warm.manage("fork", name="copy").is_error
    yield lambda code: warm.run(code, session="copy")
    warm.manage("close", session="copy")


def pictures(reply):
    return [Image.open(io.BytesIO(base64.b64decode(block["data"]))) for block in reply.images]


COUNTS = {
    "plt.plot([1, 2])": 1,
    "plt.plot([1, 2]); plt.show(); plt.show()": 1,
    "fig, ax = plt.subplots(); fig": 1,
    "fig, ax = plt.subplots(); display(fig); fig.show(); plt.show()": 1,
    "fig, ax = plt.subplots(); display(fig); plt.close(fig)": 1,
    "plt.plot([1]); plt.savefig('a.png'); plt.close()": 0,
    "plt.plot([1]); plt.savefig('a.svg'); plt.figure(); plt.plot([1])": 2,
    "plt.figure()": 0,
    "plt.figure();": 0,
    "matplotlib.use('TkAgg'); plt.ion(); plt.plot([1]); plt.pause(0.01); plt.show(block=False)": 1,
    "matplotlib.figure.Figure().add_subplot().figure": 1,
    "Image.new('RGB', (9, 9))": 1,
    "for mode in ('1', 'P', 'LA', 'CMYK', 'F', 'I', 'I;16', 'HSV'): Image.new(mode, (9, 9)).show()": 8,
    "display(Image.new('RGBA', (9000, 1)), 'text', Image.new('L', (9, 9)))": 2,
}


@pytest.mark.parametrize("code", COUNTS)
def test_each_picture_comes_once(run, code):
    reply = run(code)
    assert not reply.is_error and "stderr" not in reply and len(pictures(reply)) == COUNTS[code], reply
    assert run("pass").images == []


def test_a_figure_comes_with_an_error(run):
    reply = run("plt.plot([1]); 1 / 0")
    assert reply.is_error and len(reply.images) == 1


def test_a_figure_that_cannot_be_drawn_spoils_no_other(run):
    reply = run(r"plt.title(r'$\nonsense$'); plt.figure(); plt.plot([1]);")
    assert reply.is_error and "nonsense" in reply and len(reply.images) == 1
    assert run("pass") == "(no output)"


def test_a_reply_stays_within_what_clients_take(run):
    noise = "Image.frombytes('RGB', (2400, 500), os.urandom(3_600_000))"
    reply = run(f"display({noise}, {noise}); plt.figure(figsize=(60, 3)); plt.plot([1]); print('x' * 30_000)")
    assert [1 < max(picture.size) <= 2000 for picture in pictures(reply)] == [True] * 3
    assert [Image.MIME[picture.format] for picture in pictures(reply)] == [block["mimeType"] for block in reply.images]
    assert len(json.dumps(reply.blocks)) < 1_000_000

    reply = run("for n in range(25): display(Image.new('L', (9, 9), n))")
    assert [picture.getpixel((0, 0)) for picture in pictures(reply)] == list(range(20)) and "left out" in reply


def test_a_damaged_picture_is_left_out(run):
    reply = run("class P:\n    def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\nnonsense'\nP()")
    assert reply.images == [] and "left out" in reply


def test_a_photograph_stays_upright_when_it_is_shrunk(client):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (2200, 110)).save(photo := io.BytesIO(), "jpeg", exif=exif)
    client.call("write_file", path="p.jpg", content=base64.b64encode(photo.getvalue()).decode(), encoding="base64")
    assert pictures(client.call("read_file", path="p.jpg"))[0].size == (100, 2000)


@pytest.mark.parametrize("setting", ["end = ''", "end = ''; plt.rc('font', family='SimHei')", "end = '$x^2$'"])
def test_cjk_labels_are_glyphs(run, setting):
    """Boxes would all look alike."""
    reply = run(f"{setting}\nfor c in '销售かな한글': plt.figure(figsize=(1, 1)).text(0, 0, c + end, size=30)")
    assert len({picture.tobytes() for picture in pictures(reply)}) == 6 and "stderr" not in reply, reply
    reply = run("plt.bar(['東京' + end], [-1]); plt.savefig('a.pdf'); plt.savefig('a.svg'); plt.close()")
    assert not reply.is_error and "stderr" not in reply, reply


def test_run_saves_figures_and_says_when_the_host_has_no_cjk_font(tmp_path):
    code = "import matplotlib.pyplot as plt; plt.title('東京');"
    (tmp_path / "figure-1.png").write_text("mine")
    env = {"XDG_DATA_DIRS": tmp_path, "HOME": tmp_path}
    result = command("run", "-c", code, "--timeout", 200_000, *SOURCE, env=env, cwd=tmp_path)
    assert result.returncode == 0 and "fonts-noto-cjk" in result.stderr
    assert (tmp_path / "figure-1.png").read_text() == "mine" and Image.open(tmp_path / "figure-2.png").format == "PNG"
    assert "warn  CJK font" in command("doctor", *SOURCE, env=env).stdout
    assert "ok    CJK font" in command("doctor", *SOURCE).stdout
