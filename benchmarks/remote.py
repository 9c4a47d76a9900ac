"""Fetching from a web server on this machine that answers late, against one request at a time."""

import argparse
import asyncio
import io
import multiprocessing
import os
import socket
import tempfile
import time
from pathlib import Path

import fsspec
import numpy as np
import PIL.Image
from aiohttp import web

_SAMPLE_IMAGES = 200


def serve(listener, folder, seconds):
    @web.middleware
    async def late(request, handler):
        await asyncio.sleep(seconds)
        return await handler(request)

    application = web.Application(middlewares=[late])
    application.router.add_static("/", folder, show_index=True)
    web.run_app(application, sock=listener, print=None)


def write_files(folder, images, megabytes):
    rng, jpeg = np.random.default_rng(0), io.BytesIO()
    PIL.Image.fromarray(rng.integers(0, 256, (64, 64, 3), "uint8")).save(jpeg, "JPEG")
    for i in range(images):
        (path := folder / "images" / str(i % 10) / f"{i}.jpg").parent.mkdir(
            exist_ok=True, parents=True
        )
        path.write_bytes(jpeg.getvalue())
    (folder / "large").write_bytes(rng.bytes(megabytes << 20))


def report(name, run, amount, unit):
    start, cpu = time.perf_counter(), time.process_time()
    run()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(
        f"| {name} | {amount / seconds:,.0f} {unit}/s | {1000 * cpu / amount:.2f} ms |", flush=True
    )


def compare(url, folder, images, megabytes):
    import keras_dataio as kd
    from keras_dataio import files

    def epoch(root):
        return lambda: sum(len(y) for _, y in kd.from_image_folder(root, 64).batches(shuffle=True))

    system, few = fsspec.filesystem("http"), min(images, _SAMPLE_IMAGES)
    sample = [f"{url}/images/{i % 10}/{i}.jpg" for i in range(few)]
    print("| | Speed | CPU time for each |\n|---|--:|--:|")
    report("Images, one at a time", lambda: list(map(system.cat_file, sample)), few, "files")
    report("Images, first opening and epoch", epoch(f"{url}/images"), images, "files")
    report("Images, second opening and epoch", epoch(f"{url}/images"), images, "files")
    report("Images on disk", epoch(folder / "images"), images, "files")
    large, copy = f"{url}/large", str(folder / "copy")
    report("A large file, one request", lambda: system.get_file(large, copy), megabytes, "MB")
    report("A large file, in parts", lambda: files.one(large), megabytes, "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--latency-ms", type=float, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        folder = Path(name)
        os.environ.update(KERAS_DATAIO_CACHE=str(folder / "cache"), no_proxy="*")
        write_files(folder, options.images, options.megabytes)
        arguments = (listener, folder, options.latency_ms / 1000)
        (server := multiprocessing.Process(target=serve, args=arguments)).start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            compare(url, folder, options.images, options.megabytes)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
