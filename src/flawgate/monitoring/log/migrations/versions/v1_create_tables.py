"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "inspections",
        sa.Column(
            "sequence",
            sa.BigInteger().with_variant(sa.Integer, "sqlite"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("inspection_id", sa.Text, nullable=False),
        sa.Column("timestamp_ms", sa.BigInteger, nullable=False),
        sa.Column("serial", sa.Text),
        sa.Column("station", sa.Text),
        sa.Column("lot", sa.Text),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("disposition", sa.Text, nullable=False),
        sa.Column("reasons", sa.Text, nullable=False),
        sa.Column("classes", sa.Text, nullable=False),
        sa.Column("latency_ms", sa.Double, nullable=False),
        sa.Column("file", sa.Text),
        sa.Column("result", sa.Text, nullable=False),
    )
    op.create_index("inspections_by_id", "inspections", ["inspection_id"], unique=True)
    op.create_index("inspections_by_time", "inspections", ["timestamp_ms"])
    for tag in ("serial", "station", "lot"):
        _create_partial_index(f"inspections_by_{tag}", [tag, "timestamp_ms"], f"{tag} IS NOT NULL")
    _create_partial_index("inspections_flagged", ["timestamp_ms"], "disposition <> 'pass' OR classes <> ''")
    op.create_table(
        "minute_counts",
        sa.Column("timestamp_ms", sa.BigInteger, primary_key=True),
        *(
            sa.Column(name, sa.Text, primary_key=True)
            for name in ("station", "model", "disposition", "reasons", "classes")
        ),
        sa.Column("frame_count", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "images",
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("start_offset", sa.BigInteger, primary_key=True),
        sa.Column("inspection_id", sa.Text, nullable=False),
        sa.Column("raw_format", sa.Text),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Most images are compressed already, and the attempt costs more than storing them.
        op.execute("ALTER TABLE images ALTER COLUMN content SET STORAGE EXTERNAL")
    op.create_index("images_by_inspection", "images", ["inspection_id"])
    op.create_table(
        "reviews",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("inspection_id", "source", "context")),
        sa.Column("requested_ms", sa.BigInteger, nullable=False),
        sa.Column("decision", sa.Text),
        sa.Column("reviewer", sa.Text),
        sa.Column("decided_ms", sa.BigInteger),
    )
    op.create_index("reviews_by_context", "reviews", ["context", "decision", "requested_ms"])
    op.create_table(
        "state",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "watched_files",
        sa.Column("watch_id", sa.Text, primary_key=True),
        sa.Column("path", sa.LargeBinary, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("modified_ns", sa.BigInteger, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("claimed_ms", sa.BigInteger, nullable=False),
        sa.Column("inspection_id", sa.Text),
    )
    op.create_index("watched_files_by_time", "watched_files", ["watch_id", "claimed_ms"])


def _create_partial_index(name: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, "inspections", columns, sqlite_where=where, postgresql_where=where)
