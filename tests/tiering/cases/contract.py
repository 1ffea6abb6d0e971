"""The unit test of what every bucket promises, with the real S3 client and a real server."""

import os
import subprocess

from driver.checks import expect_match
from driver.programs import ROOT

from .site import Site


def check(site: Site) -> None:
    command = ["cargo", "test", "--locked", "--lib", "an_s3_server_keeps_the_contract", "--", "--ignored"]
    environment = os.environ | {"HIGHWATER_S3_PORT": str(site.bucket.store.port.number)}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    expect_match(result.stdout + result.stderr, r"^test result: ok\. 1 passed")
