"""lxml reads and writes each character set. test_encodings.py runs this natively and in the sandbox."""

import io

from lxml import etree, html, objectify

WESTERN, CENTRAL, CYRILLIC = "café ñ ß", "Łódź příliš", "Привет мир"
# Each name as a document would give it, Python's name for it, and text that it can hold.
CHARSETS = [
    *[(name, "cp1252", WESTERN + " € “a”") for name in ("windows-1252", "CP1252")],
    *[(name, name, WESTERN) for name in ("ISO-8859-1", "ISO-8859-15", "cp850", "macintosh", "hp-roman8", "latin3")],
    *[(name, name, CENTRAL) for name in ("windows-1250", "ISO-8859-2", "latin2")],
    *[(name, name, CYRILLIC) for name in ("windows-1251", "KOI8-R", "KOI8-U", "ISO-8859-5", "IBM866", "MacCyrillic")],
    *[(name, name, "Καλημέρα") for name in ("windows-1253", "ISO-8859-7")],
    *[(name, name, "İstanbul ğş") for name in ("windows-1254", "ISO-8859-9")],
    *[(name, name, "שלום") for name in ("windows-1255", "ISO-8859-8")],
    *[(name, name, "مرحبا") for name in ("windows-1256", "ISO-8859-6")],
    *[(name, name, "Rīga ąč") for name in ("windows-1257", "ISO-8859-13", "ISO-8859-4")],
    ("windows-1258", "cp1258", "Đông ươ"),
    ("ISO-8859-16", "iso8859-16", "șț €"),
    *[(name, "cp874", "สวัสดีครับ") for name in ("windows-874", "TIS-620", "ISO-8859-11")],
    *[(name, "gbk", "销售报告") for name in ("GBK", "gb2312", "EUC-CN", "cp936", "windows-936")],
    ("GB18030", "gb18030", "销售 😀 Ł"),
    ("HZ-GB-2312", "hz", "销售报告"),
    *[(name, "big5", "銷售報告") for name in ("Big5", "BIG-FIVE", "cp950", "Big5-HKSCS")],
    *[
        (name, name, "売上レポート")
        for name in ("Shift_JIS", "SJIS", "cp932", "EUC-JP", "ISO-2022-JP", "ISO-2022-JP-2")
    ],
    *[(name, name, "판매 보고서") for name in ("EUC-KR", "cp949", "UHC", "johab", "ISO-2022-KR")],
    *[(name, name, "Ł销😀") for name in ("UTF-8", "UTF-16", "UTF-32", "UTF-32BE", "UTF-32LE")],
]
FOREIGN = "Ł销한😀"
result = {}


def case(name, work, *arguments):
    try:
        result[name] = work(*arguments)
    except (etree.LxmlError, LookupError, ValueError, OSError) as error:
        result[name] = type(error).__name__


def document(name, codec, text):
    return f'<?xml version="1.0" encoding="{name}"?><a>{text}</a>'.encode(codec)


def read_in_pieces(data, size):
    parser = etree.XMLParser()
    for start in range(0, len(data), size):
        parser.feed(data[start : start + size])
    return parser.close().text


def page(name, codec, text):
    return f'<html><head><meta charset="{name}"></head><body><p>{text}</p></body></html>'.encode(codec)


def written(name, codec, text):
    """What another program reads in lxml's output."""
    element, file = etree.Element("a", b=text), io.BytesIO()
    element.text = text
    etree.ElementTree(element).write(file, encoding=name)
    copies = [etree.tostring(element, encoding=name), file.getvalue()]
    roots = [etree.fromstring(copy.decode(codec).rpartition("?>")[2].strip()) for copy in copies]
    return [root.text == root.get("b") == text for root in roots]


def check(name, codec, text):
    long = text * 9000
    short_xml, long_xml = document(name, codec, text), document(name, codec, long)
    case(f"{name} read", lambda: etree.fromstring(short_xml).text)
    case(f"{name} objectify", lambda: objectify.fromstring(short_xml).text)
    case(f"{name} long", lambda: etree.fromstring(long_xml).text == long)
    case(f"{name} long file", lambda: etree.parse(io.BufferedReader(io.BytesIO(long_xml))).getroot().text == long)
    case(f"{name} iterparse", lambda: next(etree.iterparse(io.BytesIO(long_xml)))[1].text == long)
    case(f"{name} fed by sevens", read_in_pieces, short_xml, 7)
    case(f"{name} fed at once", lambda: read_in_pieces(long_xml, len(long_xml)) == long)
    case(f"{name} write", written, name, codec, text + FOREIGN)
    case(f"{name} write long", written, name, codec, long + FOREIGN * 3000)
    given = html.HTMLParser
    case(f"{name} given", lambda: html.fromstring(f"<p>{text}</p>".encode(codec), parser=given(encoding=name)).text)
    if not name.startswith(("UTF-16", "UTF-32")):
        case(f"{name} page", lambda: html.fromstring(page(name, codec, text)).text_content())
        case(f"{name} long page", lambda: html.fromstring(page(name, codec, long)).text_content() == long)


for charset in CHARSETS:
    check(*charset)
for name in "nonesuch", "rot13", "base64", "unicode_escape", "idna":
    case(f"{name} read", lambda name=name: etree.fromstring(document(name, "ascii", "a")).text)
    case(f"{name} write", written, name, "ascii", "a")
for name, bad in ("GBK", b"\x81 "), ("windows-1252", b"\x81"), ("Shift_JIS", b"\x81 "):
    spoiled = document(name, "ascii", "a?b").replace(b"a?b", b"a" + bad + b"b")
    case(f"{name} invalid", lambda spoiled=spoiled: etree.fromstring(spoiled).text)
case("text", lambda: [etree.fromstring(f"<a>{text}</a>").text for text in ("é", "销", "😀")])
