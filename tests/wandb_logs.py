"""Reading the files of offline W&B runs."""

import json

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK_SIZE = 32768
_HEADER_SIZE = 7
_FINAL_CHUNK_TYPES = (1, 4)  # a whole record, and the last chunk of a record


def read_wandb_records(run_directory):
    """Return the records of every W&B log in `run_directory`, oldest first. A log has LevelDB's format."""
    records = []
    for path in sorted(run_directory.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        content = path.read_bytes()
        offset = _HEADER_SIZE
        payload = b""
        while offset < len(content):
            remaining_in_block = _BLOCK_SIZE - offset % _BLOCK_SIZE
            if remaining_in_block < _HEADER_SIZE:
                offset += remaining_in_block
                continue
            chunk_size = int.from_bytes(content[offset + 4 : offset + 6], "little")
            chunk_type = content[offset + 6]
            offset += _HEADER_SIZE
            payload += content[offset : offset + chunk_size]
            offset += chunk_size
            if chunk_type in _FINAL_CHUNK_TYPES:
                records.append(Record.FromString(payload))
                payload = b""
    return records


def read_wandb_history(run_directory):
    """Return the last value that was logged under each key."""
    history = {}
    for record in read_wandb_records(run_directory):
        for item in record.history.item:
            history[item.key or item.nested_key[0]] = json.loads(item.value_json)
    return history


def read_wandb_exit_codes(run_directory):
    return [record.exit.exit_code for record in read_wandb_records(run_directory) if record.HasField("exit")]


def read_wandb_bytes(run_directory):
    return b"".join(path.read_bytes() for path in (run_directory / "wandb").rglob("*") if path.is_file())
