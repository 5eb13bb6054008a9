import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from flawgate.serving.http_error import HttpError
from flawgate.serving.uploads import parse_upload

FRAGMENTS = st.sampled_from([b"\r\n", b"--", b"edg", b"\r\n--edg", b"\0"])
CONTENTS = st.lists(FRAGMENTS | st.binary()).map(b"".join)


def encode_multipart(images):
    body, content_type = encode_multipart_formdata(
        [("image", ("a.png", image)) for image in images], "edge-7f3"
    )
    return body, content_type.encode()


@given(st.lists(CONTENTS, min_size=1, max_size=4))
def test_files_are_parsed_intact_and_in_order(images):
    assert parse_upload(*encode_multipart(images)).images == images


@given(st.lists(CONTENTS, min_size=1, max_size=3), st.floats(0, 1))
def test_a_truncated_body_is_rejected(images, fraction):
    body, content_type = encode_multipart(images)
    with pytest.raises(HttpError):
        parse_upload(body[: int(fraction * (len(body) - len(b"-\r\n")))], content_type)


@given(st.binary(), st.sampled_from([b"", b"; boundary=", b"; boundary=x", b"; boundary=" + b"x" * 999]))
def test_random_bytes_are_rejected(content, boundary):
    with pytest.raises(HttpError):
        parse_upload(b"--x\r\n" + content, b"multipart/form-data" + boundary)


def test_quoted_boundaries_lower_case_headers_and_empty_fields_are_parsed():
    body = (
        b"\r\n--a b\r\ncontent-disposition:form-data; name=lot\r\n\r\n\r\n"
        b"--a b\r\nContent-Type: image/png\r\nCONTENT-DISPOSITION: form-data; name=image\r\n\r\n"
        b"x\r\n\r\ny\r\n--a b--"
    )
    upload = parse_upload(body, b'Multipart/Form-Data; charset=utf-8; boundary="a b"')
    assert (upload.images, upload.options) == ([b"x\r\n\r\ny"], [("lot", "")])


@pytest.mark.parametrize("position", ["before", "after"])
def test_an_image_outside_the_boundaries_is_not_skipped(position):
    body, content_type = encode_multipart([b"first"])
    with pytest.raises(HttpError, match="malformed"):
        parse_upload(b"image\r\n" + body if position == "before" else body + body, content_type)
