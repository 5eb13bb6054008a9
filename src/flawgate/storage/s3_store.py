"""A store in an S3 bucket."""

import io
import os
import time
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from minio.error import S3Error

from flawgate.errors import StorageError
from flawgate.storage import s3
from flawgate.storage.stored_file import StoredFile

_PROBE_KEY = ".probe"
_MAX_CONFLICT_ATTEMPTS = 5


class S3Store:
    def __init__(self, url: str, endpoint: str | None) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, self._prefix = f"{self.url}/".removeprefix("s3://").partition("/")
        self._client = s3.S3Client(endpoint)
        self._supports_conditional_writes = False

    def read(self, key: str) -> bytes | None:
        with s3.translate_s3_errors(self.url):
            try:
                response = self._client.get_object(bucket_name=self._bucket, object_name=self._prefix + key)
            except S3Error as error:
                if error.code == "NoSuchKey":
                    return None
                raise
            with response:
                return response.read()

    def write(self, key: str, content: bytes) -> None:
        with s3.translate_s3_errors(self.url):
            self._client.put_object(
                bucket_name=self._bucket,
                object_name=self._prefix + key,
                data=io.BytesIO(content),
                length=len(content),
            )

    def create(self, key: str, content: bytes) -> bytes:
        self._require_conditional_writes()
        for attempt in range(_MAX_CONFLICT_ATTEMPTS):
            if self._put_if_absent(key, content):
                return content
            # This also finds this client's own write, if the response was lost and the request retried.
            if (existing := self.read(key)) is not None:
                return existing
            time.sleep(0.1 * 2**attempt)
        raise StorageError(f"Cannot write {self.url}/{key}: a concurrent write is in progress. Try again.")

    def list_names(self, prefix: str) -> list[str]:
        return [file.name for file in self.list_files(prefix)]

    def list_files(self, prefix: str) -> list[StoredFile]:
        full_prefix = f"{self._prefix}{prefix}/"
        with s3.translate_s3_errors(self.url):
            items = self._client.list_objects(bucket_name=self._bucket, prefix=full_prefix)
            return [
                StoredFile(
                    str(item.object_name).removeprefix(full_prefix),
                    item.size or 0,
                    item.last_modified.timestamp() if item.last_modified else 0,
                )
                for item in items
                if not item.is_dir
            ]

    def delete(self, key: str) -> None:
        with s3.translate_s3_errors(self.url):
            self._client.remove_object(bucket_name=self._bucket, object_name=self._prefix + key)

    def _require_conditional_writes(self) -> None:
        """Some servers ignore If-None-Match, which would let concurrent writers overwrite each other."""
        if self._supports_conditional_writes:
            return
        if all(self._put_if_absent(_PROBE_KEY, b"") for _ in range(2)):
            raise StorageError(
                f"Cannot write to {self.url}: the server ignores If-None-Match, which prevents writers from "
                "overwriting each other. Upgrade the server, or keep the registry in a directory."
            )
        self._supports_conditional_writes = True

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        from botocore.exceptions import BotoCoreError, ClientError

        client = self._conditional_write_client
        try:
            client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content, IfNoneMatch="*")
        except ClientError as error:
            details = error.response["Error"]
            if details.get("Code") in {"PreconditionFailed", "ConditionalRequestConflict"}:
                return False
            raise s3.make_response_error(self.url, details.get("Code"), details.get("Message")) from error
        except BotoCoreError as error:
            raise s3.make_connection_error(
                self.url, urlsplit(client.meta.endpoint_url).netloc, error
            ) from error
        return True

    @cached_property
    def _conditional_write_client(self) -> Any:
        """A botocore client. The minio SDK cannot send If-None-Match, and botocore is slow to import."""
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        # Profiles and ~/.aws are ignored, so that both clients use the same server and credentials.
        empty_file = (None, None, os.devnull, None)
        session = Session({"profile": (None,) * 4, "config_file": empty_file, "credentials_file": empty_file})
        access_key, secret_key, session_token = s3.get_credentials()
        with s3.translate_s3_errors(self.url):
            region = self._client.find_bucket_region(self._bucket)
        return session.create_client(
            "s3",
            endpoint_url=self._client.get_endpoint(region),
            region_name=region,
            aws_access_key_id=access_key,
            aws_secret_access_key=secret_key,
            aws_session_token=session_token,
            verify=s3.get_ca_bundle(),
            config=Config(
                signature_version="s3v4" if access_key else UNSIGNED,
                defaults_mode="legacy",
                proxies={},
                connect_timeout=s3.CONNECT_TIMEOUT_S,
                read_timeout=s3.READ_TIMEOUT_S,
                retries={"mode": "legacy", "max_attempts": s3.MAX_RETRIES},
                request_checksum_calculation="when_required",
            ),
        )
