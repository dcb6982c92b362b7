"""What Pyodide's builds lack is a clear error, and the session goes on."""

import pickle

import numpy as np
import pytest
from harness import Server
from PIL import Image


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("limits")


@pytest.fixture(scope="module")
def warm(data):
    with Server("--no-warm-up", "--data-dir", data) as server:
        client = server.stdio.initialize()
        setup = "import io, os, pathlib, pickle\nfrom PIL import Image, ImageFont\nos.chdir('/mnt/data')"
        client.ok(f"{setup}\npicture = Image.new('RGB', (40, 40), 'red')", timeout_ms=240_000)
        yield client


ERRORS = {
    "os.link('a', 'b')": "no hard links",
    "pathlib.Path('b').hardlink_to('a')": "no hard links",
    "picture.save('a.jp2')": "no JPEG 2000",
    "picture.save('a.avif')": "AVIF",
    "from PIL import ImageCms; ImageCms.createProfile('sRGB')": "colour management",
    "ImageFont.truetype('arial.ttf', 9)": "DejaVuSans.ttf",
    "picture.save('a.tif', compression='group4')": "only black and white",
    **{
        f"picture.save('a.tif', compression='{name}')": "is not available here; use"
        for name in ("jpeg", "tiff_jpeg", "tiff_deflate", "lzma", "zstd", "webp", "tiff_sgilog")
    },
}


@pytest.mark.parametrize("code", ERRORS)
def test_the_error_names_the_limit(warm, code):
    reply = warm.run(code, timeout_ms=240_000)
    assert reply.is_error and ERRORS[code] in reply, reply
    assert warm.ok("import gc; gc.collect(); picture.resize((900, 900)).size") == "(900, 900)"


@pytest.mark.parametrize(("compression", "mode"), [("tiff_lzw", "RGB"), ("packbits", "RGB"), ("group4", "1")])
def test_the_other_tiff_compressions_work(warm, data, compression, mode):
    code = f"picture.convert('{mode}').save('b.tif', compression='{compression}'); Image.open('b.tif').tobytes()[:30]"
    assert warm.ok(code).startswith(repr(Image.new("RGB", (40, 40), "red").convert(mode).tobytes()[:30]))
    assert Image.open(data / "b.tif").info["compression"] == compression


def test_a_tiff_that_cannot_be_read_names_a_reader(warm, data):
    Image.new("L", (9, 9), 7).save(data / "c.tif", compression="tiff_adobe_deflate")
    assert "tifffile" in warm.run("Image.open('c.tif').load()")
    assert warm.ok("import tifffile; int(tifffile.imread('c.tif')[0, 0])", timeout_ms=240_000) == "7"


def test_a_transparent_picture_is_saved_as_pdf_on_white(warm):
    code = """
import pypdfium2
clear = Image.new("RGBA", (40, 40), (0, 0, 0, 0)); clear.paste((0, 0, 0, 255), (0, 0, 20, 40))
clear.save(pdf := io.BytesIO(), "pdf", save_all=True, append_images=[clear.convert("LA")])
pages = [page.render().to_pil().convert("L") for page in pypdfium2.PdfDocument(pdf.getvalue())]
[(page.getpixel((5, 5)) < 9, page.getpixel((35, 5)) > 246) for page in pages]"""
    assert warm.ok(code, timeout_ms=240_000) == "[(True, True), (True, True)]"


def test_a_pickled_tree_of_a_64_bit_machine_is_built_anew(warm):
    code = """
import numpy as np
from scipy.spatial import KDTree
tree = KDTree(np.arange(200.0).reshape(100, 2))
nodes, *state = tree.__getstate__()
state[6] = state[6].astype(np.int64)
foreign = KDTree.__new__(KDTree)
foreign.__setstate__((np.full(999, b"x"), *state))
[int(each.query([51, 51])[1]) for each in (foreign, pickle.loads(pickle.dumps(tree)))]"""
    assert warm.ok(code, timeout_ms=240_000) == "[25, 25]"


def test_a_pickle_that_cannot_be_taken_says_why(warm, data):
    (data / "wide.pickle").write_bytes(pickle.dumps(np.arange(3) + 2**40))
    assert warm.ok("int(pickle.load(open('wide.pickle', 'rb'))[1])", timeout_ms=240_000) == str(2**40 + 1)
    code = """
import numpy as np
from sklearn.neighbors import KDTree
state = list(KDTree(np.eye(3)).__getstate__())
state[1] = state[1].astype(np.int64)
state[2] = state[2].astype([(name, "f8" if name == "radius" else "i8") for name in state[2].dtype.names])
KDTree.__new__(KDTree).__setstate__(tuple(state))"""
    assert "made on a 64-bit machine" in warm.run(code, timeout_ms=240_000)


def test_dejavu_is_at_its_usual_path_for_any_library(warm):
    code = """
folder = "/usr/share/fonts/truetype/dejavu"
names = f"{folder}/DejaVuSans-Bold.ttf", "DejaVuSansMono", b"DejaVuSerif.ttf"
fonts = [ImageFont.truetype(name, 9) for name in names]
[font.getname() for font in fonts], len(os.listdir(folder)), os.path.exists(f"{folder}/Other.ttf")"""
    names = "[('DejaVu Sans', 'Bold'), ('DejaVu Sans Mono', 'Book'), ('DejaVu Serif', 'Book')]"
    assert warm.ok(code, timeout_ms=240_000) == f"({names}, 12, False)"
