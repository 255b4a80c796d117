"""Compresses a record's JSON, since reading jobs and rentals each minute is most of a large bill.

A record is too short to compress by itself, so zlib is given the text that records have in common.
That text is part of format 2, and must never change.
"""

import zlib

# zlib finds the end of its dictionary most cheaply, so the commonest text comes last.
_COMMON_TEXT = (
    b'"activity":{"tag":"closing","due_at":"Z","cause":"cap","warrant":"hard_limit","timer"'
    b'"stops":{"stopped_by":{"layer":"ticker","limit":"runtime"},"last_running":["'
    b'"finishing":{"at":"finished","paused","budget_exceeded","stopped","ended","admitted"'
    b'"reason":"the guard closed it","ended_by":"guard","earlier_seconds":,"run_rate_usd":"0.000'
    b'"sure_until":"","ended_between":["","ended_at":"","closed":true,"is_listed":false,'
    b'"by_call":true,"charges":[{"job":"","start":"","counted":{"usd":"0.","margin":'
    b'"margins":{"below_usd":"0.00","above_usd":"0.00","brief_usd":"0.00","pending":1}'
    b'"tenant":"","labels":{"launch_digest":"","tenant_share":{"reserved_usd":"","attempts":'
    b'"snapshots":{"kept":[{"id":"Z-","created_at":"Z","cause":"pause","rentals":["'
    b'"],"seconds":,"members":{"main":"},"archives":[{"bytes":,"files":,"checksum":"'
    b'","manifest_sha256":"","paths":["/workspace"]}]}],"closed_over":"","awaited":["main"]}'
    b'"snapshot":{"paths":["/data"]},"snapshot_method":{"paths":["/data"]},"hook":"'
    b'"agents":{"":{"rental":"","name":"","heard_at":"Z","deadline_at":"Z","boot":"'
    b'","boot_since":"Z","member":"main","volumes":1,"has_run":true,"started_boot":"'
    b'"can_stop":true,"has_disk":true,"has_volume":true,"volumes":["","disk_share":"0.0'
    b'"containers":,"persistent_volumes":1,"kind":"batch","max_runtime":"4h","limit_wins":true,'
    b'"runtime_is_default":true},"churned_at":"Z","provider":"akash","kind":"service"'
    b'"spend":{"banked_usd":{"":"0.0000000000"},"deposited_usd":{"":".0000000000"},'
    b'"rentals":[{"holds_deposit":true,"id":"","kind":"deployment","state":"billing",'
    b'"banked_usd":"0.","rate_usd":"0.000","funded_usd":".000000","by_hand":true,"wanted":true}]}'
    b'","seen":{"holds_deposit":true,"id":"","kind":"deployment","state":"billing",'
    b'"meter":{"denom":"uact","spent":"","rate":"","since":"","funded":"000000"},"created":"'
    b'","manifest_hash":"="},"seen_with":"akashnet-2/","as_of":"'
    b'{"account":"","id":"","known_since":"Z","job":"","seen":{"is_instance":true,"id":"'
    b'","kind":"pod","state":"billing","name":"","meter":{"rate":"0.000","since":"'
    b'"},"created":"","started":"","marker":""},"seen_with":"","as_of":"'
    b'{"generation":,"id":"","account":"","provider":"runpod","kind":"service","created_at":"'
    b'Z","state":"running","state_since":"Z","reason":" began billing",'
    b'"admission":{"registration":{"rentals":[""],"account":"","kind":"service","cap_usd":"'
    b'0.00"}},"terms":{"cap_usd":"0","max_runtime":null,"limit_wins":false},'
    b'"spend":{"last_rate_usd_per_hour":"0."},"starts":{"runs":1,"launch_by":"'
    b'Z"},"rentals":[{"is_instance":true,"id":"","kind":"pod","state":"billing",'
    b'"rate_usd":"0.000","since":"","started":"","running_since":"Z","wanted":true}]}'
)


def pack(text: str) -> bytes:
    packer = zlib.compressobj(zdict=_COMMON_TEXT)
    return packer.compress(text.encode()) + packer.flush()


def unpack(data: bytes) -> str:
    return zlib.decompressobj(zdict=_COMMON_TEXT).decompress(data).decode()
