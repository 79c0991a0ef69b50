"""A redis-py client that obeys orders. Arguments: port, and lease in ms (0 for no expiry)."""

import sys
import time

import redis


def main() -> None:
    port, lease = map(int, sys.argv[1:])
    client = redis.Redis(host="127.0.0.1", port=port)
    lock = client.lock("lock", timeout=lease / 1000 or None)
    print("ready", flush=True)
    for line in sys.stdin:
        match line.split():
            case ["lock"]:
                lock.acquire()
            case ["unlock"]:
                lock.release()
            case ["count", times]:
                for _ in range(int(times)):
                    with lock:
                        value = int(str(client.incrby("counter", 0)))
                        time.sleep(0.001)
                        client.set("counter", value + 1)
            case _:
                sys.exit(f"unknown order {line!r}")
        print("done", flush=True)


if __name__ == "__main__":
    main()
