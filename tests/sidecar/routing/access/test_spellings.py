"""No way of writing a request leads to a closed route, and honest ones are served."""

import posixpath
import re
import time
from urllib.parse import quote, unquote, urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.routing.access.paths import MAX_BYTES, PathReadings
from tests.sidecar.routing.access.served import ADMIN, OPEN, ORDERS, Served, allow, route

pytestmark = [pytest.mark.source, pytest.mark.untimed]

ADMIN_CLOSED = {"routes": [route(allow("admin"), pathPrefix="/admin")]}
PUBLIC_OPEN = {"server": allow("admin"), "routes": [route(OPEN, pathPrefix="/public")]}
TO_ADMIN = [
    *(
        "/admin",
        "/admin/",
        "/admin?x",
        "/Admin",
        "/ADMIN/x",
        "/%61dmin",
        "/%2561dmin",
        "/%252561dmin",
        "/%u0061dmin",
    ),
    *("//admin", "/./admin", "/../admin", "/%2e/admin", "/\\admin", "/admin\\x", "/%2fadmin", "/admin%2Fx"),
    *("/admin;x", "/;x/admin", "/admin%3Bx", "/admin#x", "/admin%23x", "/admin%3Fx", "/admin%00.png"),
    *(
        "/admin%20",
        "/admin%09",
        "/ad%0amin",
        "/admin.",
        "/admin\udca0",
        "/adm%C4%B1n",
        "/adm%C4%B0n",
        "/%EF%BD%81dmin",
    ),
    *(
        "//public/admin",
        "/\\public/admin",
        "admin",
        "http:/admin",
        "http:///public/admin",
        "http://public\\admin",
    ),
    *("http://public/admin", "HTTPS://public:1/admin", "http://public#/admin", "http://a@public/admin"),
    *(
        "/public/../admin",
        "/public/..%2fadmin",
        "/public/%2e%2e/admin",
        "/public/.%2E/admin",
        "/public/..;/admin",
    ),
    *("/public/..\\admin", "/public/..%5cadmin", "/public/%252e%252e/admin", "/public/..%252fadmin"),
    *(
        "/public//../admin",
        "/public/x//../../admin",
        "/public#/../admin",
        "/public%3F/../admin",
        "/public/..%00/admin",
    ),
    *(
        "/public/..%20/admin",
        "/public/.%09./admin",
        "/public/a%2fb/../../admin",
        "/public/%EF%BC%8E%EF%BC%8E/admin",
    ),
    *(
        "/admin/../public",
        "/admin/..%2fpublic",
        "/admin/%2e%2e/public",
        "/admin;/../public",
        "/admin//../public",
    ),
    "/public/../" + "x" * MAX_BYTES + "/../admin",
    "/public/..%" + "25" * 200 + "2fadmin",
]
HONEST = [
    *("", "/", "/admin", "/x.tar.gz", "/.well-known/a", "/a%20b", "/caf%C3%A9", "/voilà", "/100%25", "/50%"),
    *("/group%2Fproject/issues", "/a;jsessionid=1", "/a//b", "/a/./b", "/a/../b", "/a..b", "/Inc.", "/a%5Cb"),
    *("?next=/../admin", "?next=%2F..%2Fadmin#x", "/a%3Fb%23c", "/" + "%E6%97%A5" * 400),
    "/" + quote("https://a.example//admin/x;y?q=" + quote("https://b.example/a b?c#d", safe=""), safe=""),
]


@pytest.mark.parametrize("spec", [ADMIN_CLOSED, PUBLIC_OPEN], ids=["admin closed", "public open"])
def test_a_closed_path_is_closed_in_every_spelling(spec):
    served = Served(spec)
    assert [target for target in TO_ADMIN if served.lets_in(ORDERS, target)] == []
    assert [target for target in TO_ADMIN if not served.lets_in(ADMIN, target)] == []


@pytest.mark.parametrize("spec", [ADMIN_CLOSED, PUBLIC_OPEN], ids=["admin closed", "public open"])
@pytest.mark.parametrize("origin", ["", "http://web:80"])
def test_honest_paths_are_served(spec, origin):
    served = Served(spec)
    assert [rest for rest in HONEST if not served.lets_in("", f"{origin}/public{rest}")] == []


def test_neighbours_of_a_closed_path_are_open():
    served = Served(ADMIN_CLOSED)
    targets = [
        "/",
        "*",
        "http://admin",
        "/administrator",
        "/admin-tools",
        "/x/admin",
        "/?/admin",
        "/%C3%A9",
        "//x",
    ]
    assert [target for target in targets if not served.lets_in("", target)] == []


@pytest.mark.parametrize("target", ["/PUBLIC", "/%70ublic", "//public", "/public%2Fx", "/x/../public"])
def test_an_open_path_is_open_only_as_every_server_reads_it(target):
    assert not Served(PUBLIC_OPEN).lets_in("", target)


@pytest.mark.parametrize(
    ("path", "target"),
    [("/café", "/caf%C3%A9"), ("/a%2Fb", "/a%2fb"), ("/pkg.Cart/Get", "/pkg.Cart/Get"), ("/docs/", "/docs/")],
)
def test_an_open_path_is_open_as_clients_send_it(path, target):
    assert Served({"server": allow(), "routes": [route(OPEN, path=path)]}).lets_in("", target)


def test_what_follows_a_plain_start_counts_while_routes_lie_below_it():
    routes = [route(allow(), path="/files"), route(allow(), pathPrefix="/api/admin")]
    served = Served({"routes": routes})
    for target in ("/files/;a", "/files/%00", "/files/.", "/api/%61dmin", "/api//admin", "/API/admin;x"):
        assert not served.lets_in(ORDERS, target), target
    assert served.lets_in(ORDERS, "/files/a%20b") and served.lets_in(ORDERS, "/api/a%2Fadmin")


def _normal(path):
    return posixpath.normpath("/" + path.lstrip("/"))


# What kinds of server make of a target, from the standard library and not from the code under test.
SERVERS = [
    lambda target: target.partition("?")[0],
    lambda target: unquote(target.partition("?")[0]),
    lambda target: _normal(unquote(target.partition("?")[0])),
    lambda target: _normal(unquote(urlsplit(target).path)),
    lambda target: _normal(unquote(re.sub(";[^/]*", "", target.partition("?")[0])).replace("\\", "/")),
    lambda target: urlsplit(urljoin("http://a", re.sub("(?i)%2e", ".", target.replace("\\", "/")))).path,
    lambda target: _normal(unquote(target.partition("?")[0]).partition("\0")[0].lower()),
    lambda target: unquote(re.split("[;?#]", target)[0]),
]
PIECES = ["admin", "ADMIN", "%61dmin", "public", "x", "..", "..", ".", "", "%2e%2e", ".%2E", "%252e%252e"]
JOINTS = ["/"] * 6 + [
    "//",
    "\\",
    "%2f",
    "%5C",
    "%252F",
    ";/",
    ";a/",
    "%3b/",
    "#/",
    "%23/",
    "%3f/",
    "%00/",
    "?/",
]
TARGETS = st.builds(
    lambda first, rest: "/" + first + "".join(joint + piece for joint, piece in rest),
    st.sampled_from(["public", "public", "admin", "x", ""]),
    st.lists(st.tuples(st.sampled_from(JOINTS), st.sampled_from(PIECES)), max_size=5),
)


def test_what_is_let_in_is_open_to_every_server_and_to_one_behind_another():
    admin_closed, public_open = Served(ADMIN_CLOSED), Served(PUBLIC_OPEN)

    @settings(max_examples=600, deadline=None)
    @given(TARGETS)
    def check(target):
        once = {server(target) or "/" for server in SERVERS}
        paths = once | {server(path) or "/" for path in once for server in SERVERS}
        if admin_closed.lets_in(ORDERS, target):
            assert not [path for path in paths if f"{path.lower()}/".startswith("/admin/")]
        if public_open.lets_in(ORDERS, target):
            assert not [path for path in paths if not f"{path}/".startswith("/public/")]

    check()


def test_any_name_that_a_client_encodes_properly_is_served():
    served = Served(PUBLIC_OPEN)
    letters = st.characters(codec="utf-8", exclude_categories=["C"], exclude_characters=".%․‥…︙︰﹒．％﹪")  # noqa: RUF001

    @settings(max_examples=100, deadline=None)
    @given(st.lists(st.text(letters, max_size=12), max_size=3))
    def check(names):
        assert served.lets_in("", "/public/" + "/".join(quote(name, safe="") for name in names))

    check()


def reads_open(*methods):
    return {"server": allow("admin"), "routes": [route(OPEN, methods=list(methods))]}


@pytest.mark.parametrize(
    "spec", [reads_open("GET", "POST"), {"routes": [route(allow(), methods=["DELETE"])]}]
)
@pytest.mark.parametrize(
    ("method", "target", "lines", "allowed"),
    [
        ("POST", "/", [], True),
        ("POST", "/?a_method=DELETE", ["X-HTTP-Method-Override: GET"], True),
        ("DELETE", "/", [], False),
        ("delete", "/", [], False),
        ("DELETE", "/", ["X-HTTP-Method-Override: GET"], False),
        ("POST", "/", ["X-HTTP-Method-Override: delete"], False),
        ("POST", "/", ["X_HTTP_METHOD_OVERRIDE: DELETE"], False),
        ("POST", "/", ["X-HTTP-Method: GET", "X-HTTP-Method: GET, DELETE"], False),
        ("GET", "/", ["X-Method-Override: " + "GET," * 9 + "DELETE"], False),
        ("POST", "/?a=b&_method=delete", [], False),
        ("POST", "/?%5Fmethod=%44ELETE", [], False),
    ],
)
def test_every_method_that_a_request_could_stand_for_counts(spec, method, target, lines, allowed):
    assert Served(spec).lets_in(ORDERS, target, *lines, method=method) == allowed


def test_closing_get_closes_head_and_opening_head_opens_only_that():
    assert not Served({"routes": [route(allow(), methods=["GET"])]}).lets_in(ORDERS, method="HEAD")
    served = Served(reads_open("HEAD"))
    assert served.lets_in("", method="HEAD") and not served.lets_in("")


@pytest.mark.parametrize(
    "line",
    ["Host: a/admin?", "Host: a\\admin#", "Host:", "X-Forwarded-Host: a/admin?", "SCRIPT_NAME: /public"],
)
def test_a_header_that_could_shift_the_path_needs_a_caller_that_is_allowed_everywhere(line):
    served = Served(PUBLIC_OPEN)
    assert not served.lets_in(ORDERS, "/public/admin", line) and served.lets_in(ADMIN, "/public/admin", line)
    assert served.lets_in(ORDERS, "/public/admin", "Host: [::1]:80", "X-Forwarded-Host: a, b")


@pytest.mark.parametrize("name", ["X-Original-URL", "x_rewrite_url"])
def test_a_header_that_replaces_the_path_counts(name):
    served = Served(PUBLIC_OPEN)
    assert not served.lets_in("", "/public", f"{name}: /admin")
    assert served.lets_in("", "/public", f"{name}: /public/a?b")


@pytest.mark.parametrize(
    ("lines", "may", "must"),
    [
        (["X-Env: prod"], True, True),
        (["X-Env: test"], False, False),
        ([], False, False),
        (["X-Env: prod", "X-Env: test"], True, False),
        (["X-Env: test", "X-Env: prod"], True, False),
        (["X-Env: test, prod"], True, False),
        (["X-Env: PROD"], True, False),
        (["X_Env: prod"], True, False),
        (["X-Env: prod", "X_Env: test"], True, False),
    ],
)
def test_a_header_closes_if_it_may_match_and_opens_if_it_must(lines, may, must):
    closing = Served({"routes": [route(allow(), headers={"x-env": "prod"})]})
    opening = Served({"server": allow(), "routes": [route(OPEN, headers={"x-env": "prod"})]})
    assert (not closing.lets_in("", "/", *lines), opening.lets_in("", "/", *lines)) == (may, must)


@pytest.mark.parametrize(
    ("target", "lines", "may", "must"),
    [
        ("/", ["Host: A.example"], True, True),
        ("http://a.example/", ["Host: a.example"], True, True),
        ("/", ["Host: b.example"], False, False),
        ("/", ["Host: a.example.:80"], True, False),
        ("http://a.example/", ["Host: b.example"], True, False),
        ("http://b.example/", ["Host: a.example"], True, False),
        ("/", ["Host: b.example", "X-Forwarded-Host: a.example"], True, False),
    ],
)
def test_so_does_a_host(target, lines, may, must):
    closing = Served({"routes": [route(allow(), headers={"host": "a.example"})]})
    opening = Served({"server": allow(), "routes": [route(OPEN, headers={"host": "a.example"})]})
    assert (not closing.lets_in("", target, *lines), opening.lets_in("", target, *lines)) == (may, must)


@pytest.mark.parametrize("spec", [ADMIN_CLOSED, PUBLIC_OPEN], ids=["admin closed", "public open"])
def test_a_tunnel_needs_a_caller_that_is_allowed_everywhere(spec):
    served = Served(spec)
    for caller, allowed in ((ORDERS, False), (ADMIN, True)):
        assert served.connects(caller) == allowed
        assert served.lets_in(caller, "/public", method="CONNECT") == allowed
        assert served.lets_in(caller, "/public", "Upgrade: SPDY/3.1") == allowed
        assert served.lets_in(caller, "/public", "Upgrade: websocket", "Upgrade: tcp") == allowed
        assert served.lets_in(caller, "/public", "Upgrade: WebSocket")


def test_combining_marks_cost_no_more_than_other_letters():
    def cost(text):
        began = time.thread_time()
        PathReadings(("/" + text).encode()).all()
        return time.thread_time() - began

    assert cost("\u0301" * 8000 + "\u0316" * 8000) < 30 * cost("\u00e9" * 16000) + 0.02
