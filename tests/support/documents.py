"""Small valid V2 documents of our own."""

REQUEST = {
    "schema_version": 2,
    "request_id": "r1",
    "self": {"participant_id": "vigil", "actor_id": "vigil"},
    "room": {"platform": "test", "id": "ops", "continuity_scope_id": "test:ops"},
    "actors": {"zoe": {"kind": "human"}},
    "events": [
        {
            "id": f"m{n}",
            "type": "message",
            "author_id": "zoe",
            "timestamp": f"2026-03-01T09:0{n}:00Z",
            "text": "is staging up?",
            "mentioned_actor_ids": ["vigil"],
            "mentions_room": False,
        }
        for n in (1, 2)
    ],
    "trigger_event_id": "m2",
    "coverage": {
        "max_events": 24,
        "has_more_before": None,
        "has_more_after": False,
        "has_gaps": False,
        "truncated_by": [],
        "continuity": "unknown",
        "has_restart_gap": None,
    },
}
