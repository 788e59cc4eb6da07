"""Makes an HTTP request on a target that has Python and no curl.

It takes those of curl's options that http.rs uses, and leaves the same files. It runs on Python 3.7.
"""

from __future__ import annotations

import argparse
import base64
import http.client
import json
import netrc
import shutil
import ssl
import string
import sys
import urllib.parse
import urllib.request
from typing import Any, BinaryIO, NoReturn

MOST_REDIRECTS = 10
REDIRECTS = (301, 302, 303, 307, 308)
# It maps each byte to one character, so that a header is sent as it was given.
BYTES = "latin-1"


def needs_curl(feature: str) -> NoReturn:
    sys.exit(f"{feature} needs curl on the target")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    switches = "-L --head --insecure --basic --digest --netrc-optional --http1.1"
    for switch in switches.split():
        parser.add_argument(switch, action="store_true")
    values = """-K -D -o --url --request --data-binary --range --user-agent --user --netrc-file --cookie
        --connect-timeout --speed-time --noproxy --cacert --cert --key --ciphers"""
    for name in values.split():
        parser.add_argument(name)
    parser.add_argument("--header", "-H", action="append", default=[])

    arguments: list[str] = []
    with open(parser.parse_known_args()[0].K, encoding=BYTES, newline="\n") as config:
        for line in config:
            name, _, value = line.rstrip("\n").partition(" = ")
            suffix = "=" + json.loads(value, strict=False) if value else ""
            arguments.append(f"--{name}{suffix}")
    options, unknown = parser.parse_known_args(arguments + sys.argv[1:])
    if unknown:
        needs_curl(unknown[0].partition("=")[0])
    return options


def opener_for(options: argparse.Namespace) -> urllib.request.OpenerDirector:
    """One that neither follows a redirect nor takes a status for an error."""
    context = ssl.create_default_context(cafile=options.cacert)
    if options.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if options.cert:
        context.load_cert_chain(options.cert, options.key)
    if options.ciphers:
        context.set_ciphers(options.ciphers)
    opener = urllib.request.OpenerDirector()
    opener.addheaders = [("User-Agent", options.user_agent)]
    for handler in (
        urllib.request.ProxyHandler({} if options.noproxy else None),
        urllib.request.HTTPCookieProcessor(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=context),
        urllib.request.FTPHandler(),
        urllib.request.FileHandler(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener


def given_headers(options: argparse.Namespace) -> dict[str, str]:
    headers = {}
    for header in options.header:
        name, colon, value = header.partition(":")
        # `Name;` is an empty header, and `Name:` is none.
        if not colon:
            headers[name.rstrip(";").title()] = ""
        elif value:
            headers[name.title()] = value.strip()
    if options.range:
        headers["Range"] = "bytes=" + options.range
    return headers


def given_body(options: argparse.Namespace) -> bytes | None:
    if not options.data_binary:
        return None
    if options.data_binary == "@-":
        return sys.stdin.buffer.read()
    with open(options.data_binary[1:], "rb") as file:
        return file.read()


def netrc_login(options: argparse.Namespace, host: str | None) -> str | None:
    if not options.netrc_optional or not host:
        return None
    try:
        entry = netrc.netrc(options.netrc_file).authenticators(host)
    except (OSError, netrc.NetrcParseError):
        return None
    return f"{entry[0]}:{entry[2]}" if entry else None


def basic(login: str) -> str:
    return "Basic " + base64.b64encode(login.encode(BYTES)).decode()


def save_head(response: Any, file: BinaryIO) -> None:
    if isinstance(response, http.client.HTTPResponse):
        file.write(f"HTTP/1.1 {response.status} {response.reason}\r\n".encode(BYTES))
    file.writelines(
        f"{name}: {value}\r\n".encode(BYTES) for name, value in response.info().items()
    )
    file.write(b"\r\n")


def exchange(options: argparse.Namespace, heads: BinaryIO) -> Any:
    """The last response, after any login and redirects."""
    opener = opener_for(options)
    headers, body = given_headers(options), given_body(options)
    method = options.request or ("GET" if options.data_binary is None else "POST")
    if options.head:
        method = "HEAD"

    url = urllib.parse.urlsplit(options.url)
    login = options.user
    if url.scheme != "ftp":
        in_url, _, server = url.netloc.rpartition("@")
        login = login or urllib.parse.unquote(in_url, BYTES)
        url = url._replace(netloc=server)
    elif login:
        needs_curl("`url_username` with FTP")
    login = login or netrc_login(options, url.hostname)
    # With two schemes to choose from, curl waits to be asked.
    if login and not options.digest:
        headers.setdefault("Authorization", basic(login))

    for _ in range(MOST_REDIRECTS + 1):
        address = urllib.parse.quote(url.geturl(), string.punctuation, BYTES)
        request = urllib.request.Request(address, body, headers, method=method)
        response = opener.open(request, timeout=float(options.connect_timeout))
        save_head(response, heads)
        status, location = response.getcode(), response.info().get("Location")
        challenge = response.info().get("WWW-Authenticate", "").lower()
        if status == 401 and challenge and login and "Authorization" not in headers:
            if "basic" not in challenge:
                needs_curl("a login other than Basic")
            headers["Authorization"] = basic(login)
        elif status in REDIRECTS and location and options.L:
            there = urllib.parse.urlsplit(urllib.parse.urljoin(address, location))
            # A server must not have the target read its own files.
            if there.scheme not in ("http", "https"):
                sys.exit("the server redirects to something other than HTTP")
            if (there.scheme, there.netloc) != (url.scheme, url.netloc):
                login = None
                headers.pop("Authorization", None)
                headers.pop("Cookie", None)
            if method == "POST" and status < 307:
                method, body = "GET", None
                headers.pop("Content-Type", None)
            url = there
        else:
            print(address, end="")
            return response
    sys.exit("too many redirects")


def main() -> None:
    options = read_options()
    with open(options.D, "wb") as heads, open(options.o, "wb") as body:
        response = exchange(options, heads)
        shutil.copyfileobj(response, body)
    # A read in pieces does not mind a connection that ends early.
    if isinstance(response, http.client.HTTPResponse) and response.length:
        sys.exit(f"the last {response.length} bytes did not arrive")


try:
    main()
except (OSError, ValueError, http.client.HTTPException) as error:
    sys.exit(str(error) or type(error).__name__)
