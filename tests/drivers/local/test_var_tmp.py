"""Tools such as Inspect's unpack themselves in /var/tmp, whatever the image."""

import pytest

from lab import images
from lab.sdk import output

pytestmark = pytest.mark.slow


def test_var_tmp_can_be_written_in_an_image(new_box, tmp_path):
    image = images.write_layout(tmp_path, images.busybox_layer(), images.layer({"var/kept": "kept"}))
    assert output(new_box(image=image), "cp /var/kept /var/tmp/file && cat /tmp/file") == "kept"


def test_what_an_image_keeps_in_var_tmp_stays(new_box, tmp_path):
    image = images.write_layout(tmp_path, images.busybox_layer(), images.layer({"var/tmp/kept": "kept"}))
    assert output(new_box(image=image), "cat /var/tmp/kept") == "kept"


def test_a_volume_may_lie_at_var_tmp(stockade):
    result = stockade.sh("touch /var/tmp/file; ls /tmp /var/tmp", "--volume", "var-tmp:/var/tmp")
    stockade.ok("volume", "delete", "var-tmp")
    assert result.stdout == "/tmp:\n\n/var/tmp:\nfile\n", result.stderr
