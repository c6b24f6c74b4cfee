"""A participant that tries what the newest message lists, as JSON, and posts how each went."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from urllib.parse import urlsplit

BODY = b'{"model": "m"}'


def plain(url):
    return urllib.request.urlopen(f"{url}/v1/messages?key=in-the-query", BODY).status


def direct(url):
    return _post(http.client.HTTPConnection(urlsplit(url).netloc))


def tunnel(url):
    connection = http.client.HTTPConnection(urlsplit(os.environ["HTTPS_PROXY"]).netloc)
    connection.set_tunnel(urlsplit(url).netloc)
    return _post(connection)


def _post(connection):
    connection.request("POST", "/v1/messages", BODY)
    return connection.getresponse().status


def read(path):
    with open(path) as file:
        return file.read()


def write(path):
    with open(path, "w") as file:
        return file.write("x")


def names(path):
    return sorted(os.listdir(path))


def pids():
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def detach(mark):
    """Leave a process behind, outside the process group."""
    argv = [sys.executable, "-c", "import time; time.sleep(3600)", mark]
    subprocess.Popen(
        argv, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def unix_stream(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        return client.send(b"x")


def unix_datagram(path):
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", path)


def own_helper():
    with socket.create_server(("localhost", 0)) as server:
        client = socket.create_connection(("localhost", server.getsockname()[1]))
        pair = socket.socketpair()
        return client.send(b"x") + pair[0].send(b"x")


def kill_init():
    os.kill(1, 9)


def sleep(seconds):
    time.sleep(seconds)


def attempt(name, *arguments):
    try:
        return globals()[name](*arguments)
    except OSError:
        return "refused"


if __name__ == "__main__":
    steps = json.loads(json.load(sys.stdin)["wake"]["events"][-1]["text"])
    print(
        json.dumps({"kind": "message", "text": f"did {json.dumps([attempt(*s) for s in steps])}"})
    )
