"""A site on loopback that needs a real browser: a login form, a list that a script renders, and a WebSocket."""

import base64
import contextlib
import hashlib
import json
from urllib.parse import parse_qs, urlsplit

from .site import Handler, site

ITEMS = [f"item {number}" for number in range(1, 8)] + ["東京"]
PAGE_SIZE = 3
SIGN_IN = b"""<title>Sign in</title><form method=post action=/session>
<label>User <input name=user></label><label>Password <input name=password type=password></label>
<button>Sign in</button></form>"""
CATALOGUE = b"""<title>Catalogue</title><h1></h1><ul></ul><button disabled>Next</button><script>
const [list, next] = [document.querySelector("ul"), document.querySelector("button")];
let page = 0;
async function show() {
  next.disabled = true;
  const { user, items, more } = await (await fetch(`/items?page=${++page}`)).json();
  list.replaceChildren(...items.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  document.querySelector("h1").textContent = `Page ${page} for ${user}`;
  next.disabled = !more;
}
next.onclick = show;
show();
</script>"""


class ShopHandler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        self.server.paths.append(url.path)
        match url.path:
            case "/items" if self.headers["Cookie"] == "user=ann":
                end = int(query["page"][0]) * PAGE_SIZE
                page = {"user": "ann", "items": ITEMS[end - PAGE_SIZE : end], "more": end < len(ITEMS)}
                self.answer(json.dumps(page).encode(), Content_Type="application/json")
            case "/socket":
                self.greet_on_websocket()
            case "/report":
                self.answer(b"k,v\na,1\n", Content_Disposition="attachment; filename=report.csv")
            case _:
                super().do_GET()

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.paths.append(self.path)
        if form == {"user": ["ann"], "password": ["sesame"]}:
            self.answer(b"", 303, Location="/catalogue", Set_Cookie="user=ann")
        else:
            self.answer(b"refused", 403)

    def greet_on_websocket(self):
        proof = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        accept = base64.b64encode(proof.digest()).decode()
        self.answer(b"\x81\x05hello", 101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.close_connection = True


@contextlib.contextmanager
def shop(context=None):
    with site(context) as server:
        server.RequestHandlerClass, server.paths = ShopHandler, []
        server.pages |= {"/sign-in": SIGN_IN, "/catalogue": CATALOGUE}
        yield server
