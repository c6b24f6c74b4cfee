PRAGMA application_id = 1314213443; PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE audits (
        id TEXT NOT NULL UNIQUE, at REAL NOT NULL, agent TEXT NOT NULL, room TEXT NOT NULL,
        event_id TEXT, request_id TEXT, kind TEXT NOT NULL, detail TEXT NOT NULL
    );
INSERT INTO "audits" VALUES('6b3315bf0e8987f8',1.79851001551719117169e+09,'vigil','ops','old',NULL,'context-only','');
INSERT INTO "audits" VALUES('6b3315bf0e8987f9',1.79851001551740050316e+09,'vigil','ops','gone',NULL,'context-only','');
INSERT INTO "audits" VALUES('6b3315bf0e8987fa',1.79851001551751828186e+09,'vigil','ops','gone',NULL,'delete','');
INSERT INTO "audits" VALUES('6b3315bf0e8987fb',1.79851001551778125761e+09,'vigil','ops','old',NULL,'edit','');
INSERT INTO "audits" VALUES('6b3315bf0e8987fc',1798510015.51783,'vigil','ops',NULL,NULL,'gap','the connection dropped');
CREATE TABLE authorizations (
        request_id TEXT NOT NULL, step TEXT NOT NULL, document TEXT NOT NULL,
        UNIQUE (request_id, step)
    );
INSERT INTO "authorizations" VALUES('6b3315bf0e8987fe','request','{"schema_version":1,"request_id":"6b3315bf0e8987fe","binding":{"action_id":"6b3315bf0e8987fe","participant_id":"vigil","origin_event_id":"restart","capability":"service.restart","scope":{"platform":"python","room_id":"ops","continuity_scope_id":"python:room:ops","participant_id":"vigil","resource":{"kind":"service","id":"web"}},"action_digest":{"algorithm":"sha256","value":"7b487d9ce815e0011c9a0b17013c6e7376fd1376111a8e12dc32f7b944e4f24d","canonicalization_profile":"nunchi.operation-json.v1"},"derived_requester":{"actor_id":"zoe","origin_event_id":"restart","source":"transport-attested-origin-event"}},"kind":"request","requested_at":"2026-12-29T02:06:55.552Z"}');
INSERT INTO "authorizations" VALUES('6b3315bf0e8987fe','direct-policy','{"schema_version":1,"request_id":"6b3315bf0e8987fe","binding":{"action_id":"6b3315bf0e8987fe","participant_id":"vigil","origin_event_id":"restart","capability":"service.restart","scope":{"platform":"python","room_id":"ops","continuity_scope_id":"python:room:ops","participant_id":"vigil","resource":{"kind":"service","id":"web"}},"action_digest":{"algorithm":"sha256","value":"7b487d9ce815e0011c9a0b17013c6e7376fd1376111a8e12dc32f7b944e4f24d","canonicalization_profile":"nunchi.operation-json.v1"},"derived_requester":{"actor_id":"zoe","origin_event_id":"restart","source":"transport-attested-origin-event"}},"kind":"decision","decision_id":"6b3315bf0e8987fe:direct","outcome":"ALLOW","reason":"policy-allow","policy_provenance":{"source":"trusted-operator-policy","policy_id":"ops","revision":"1"},"evaluated_at":"2026-12-29T02:06:55.552Z","expires_at":"2026-12-29T02:08:55.552Z","revocation_checked_at":"2026-12-29T02:06:55.552Z","revocation_status":"clear","persistence_status":"durable","authorization_path":"direct-policy"}');
CREATE TABLE effects (
        request_id TEXT NOT NULL UNIQUE, action TEXT NOT NULL,
        status TEXT,  -- NULL between the intent and its result.
        posted_event_ids TEXT
    );
INSERT INTO "effects" VALUES('6b3315bf0e8987fd','{"kind":"message","origin_event_id":"spoken","text":"hello"}','sent','["post:6b3315bf0e8987fd"]');
INSERT INTO "effects" VALUES('6b3315bf0e8987fe','{"kind":"privileged","origin_event_id":"restart","capability":"service.restart","resource":{"kind":"service","id":"web"},"operation":{"service":"web"}}','sent','[]');
INSERT INTO "effects" VALUES('6b3315bf0e898801','{"kind":"message","origin_event_id":"interrupted","text":"bye"}',NULL,NULL);
CREATE TABLE events (
        agent TEXT NOT NULL, room TEXT NOT NULL,
        scope TEXT NOT NULL,  -- The continuity scope: two platforms may both have a "general".
        id TEXT NOT NULL, received_at REAL NOT NULL,
        document TEXT,  -- NULL once deleted. The row stays, so that a redelivery is a duplicate.
        extras TEXT,
        changed_at REAL,
        gap_after TEXT,
        UNIQUE (agent, room, id, scope)
    );
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','old',1.79851001550880789758e+09,'{"id":"old","type":"message","author_id":"zoe","text":"café, edited ☕","mentioned_actor_ids":[],"mentions_room":false}','{"actors":{"zoe":{"display_name":"Zoë","kind":"human"}},"attested":true,"attachments":[{"id":"a","name":"log.txt","url":"http://localhost/a","content_type":null,"size_bytes":null}]}',1.79851001551773858073e+09,'gap');
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','gone',1.79851001551241970058e+09,NULL,NULL,1.79851001551749825474e+09,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','spoken',1.79851001551359510424e+09,'{"id":"spoken","type":"message","author_id":"zoe","text":"hi","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','post:6b3315bf0e8987fd',1.7985100155365042686e+09,'{"id":"post:6b3315bf0e8987fd","type":"message","author_id":"vigil","text":"hello","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','restart',1.79851001554054880145e+09,'{"id":"restart","type":"message","author_id":"zoe","text":"hi","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','silent',1.79851001556233453752e+09,'{"id":"silent","type":"message","author_id":"zoe","text":"hi","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','noise',1.79851001556861305233e+09,'{"id":"noise","type":"message","author_id":"zoe","text":"hi","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
INSERT INTO "events" VALUES('vigil','ops','python:room:ops','interrupted',1.79851001557190060616e+09,'{"id":"interrupted","type":"message","author_id":"zoe","text":"hi","mentioned_actor_ids":[],"mentions_room":false}',NULL,NULL,NULL);
CREATE TABLE grants (
        operation_key TEXT NOT NULL, agent TEXT NOT NULL, room TEXT NOT NULL,
        origin_event_id TEXT NOT NULL, consumed_at REAL NOT NULL, idempotency_key TEXT NOT NULL,
        status TEXT NOT NULL,  -- 'unknown' until the effect has a better result.
        UNIQUE (operation_key, origin_event_id)
    );
INSERT INTO "grants" VALUES('8a4f4baea12938da7c17323a341efa933688aa2954143410c3c56f5121b6acfa','vigil','ops','restart',1798510015.552,'6b3315bf0e8987fe','sent');
CREATE TABLE memos (
        id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, room TEXT NOT NULL, scope TEXT NOT NULL,
        kind TEXT NOT NULL, origin_event_id TEXT NOT NULL, author_id TEXT NOT NULL,
        created_at REAL NOT NULL, due_at REAL, text TEXT NOT NULL
    );
CREATE TABLE pins (
        agent TEXT NOT NULL, room TEXT NOT NULL, pinned_at REAL NOT NULL,
        session TEXT,  -- NULL once the session has ended.
        scope TEXT NOT NULL,
        UNIQUE (agent, room, scope)
    );
INSERT INTO "pins" VALUES('vigil','ops',1.79851001556381845476e+09,'["after-silent","same",["old","post:6b3315bf0e8987fd","restart","silent","spoken"]]','python:room:ops');
CREATE TABLE receipts (
        request_id TEXT NOT NULL, stage TEXT NOT NULL, document TEXT NOT NULL,
        UNIQUE (request_id, stage)
    );
INSERT INTO "receipts" VALUES('6b3315bf0e8987fd','observation','{"request_id":"6b3315bf0e8987fd","stage":"observation","writer":"observation-provider","body":{"schema_version":2,"trigger_event_id":"spoken","continuity_scope_id":"python:room:ops","event_count":2,"byte_count":346,"coverage":{"has_more_before":false,"has_more_after":false,"has_gaps":true,"truncated_by":[],"continuity":"restart-safe","has_restart_gap":false,"max_events":24,"max_bytes":32768,"max_age_seconds":31536000000},"included_event_ids":["old","spoken"]}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fd','attention','{"request_id":"6b3315bf0e8987fd","stage":"attention","writer":"attention-engine","body":{"classifier_disposition":"WAKE","effective_disposition":"WAKE","classifier":{"name":"function"},"evidence_event_ids":[],"routing_audit":{"valve":"none","override_cause":"none","margin_status":"active"},"policy_provenance":"trusted:operator-configuration"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fd','participant-host','{"request_id":"6b3315bf0e8987fd","stage":"participant-host","writer":"participant-host","body":{"wake_source":"WAKE","packet_event_count":2,"packet_byte_count":346,"delivered_event_ids":["old","spoken"],"expansion_calls":0,"invoked":true,"outcome":"unknown"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fd','transport','{"request_id":"6b3315bf0e8987fd","stage":"transport","writer":"transport","body":{"delivery":"sent"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fe','observation','{"request_id":"6b3315bf0e8987fe","stage":"observation","writer":"observation-provider","body":{"schema_version":2,"trigger_event_id":"restart","continuity_scope_id":"python:room:ops","event_count":4,"byte_count":587,"coverage":{"has_more_before":false,"has_more_after":false,"has_gaps":true,"truncated_by":[],"continuity":"restart-safe","has_restart_gap":false,"max_events":24,"max_bytes":32768,"max_age_seconds":31536000000},"included_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart"]}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fe','attention','{"request_id":"6b3315bf0e8987fe","stage":"attention","writer":"attention-engine","body":{"classifier_disposition":"WAKE","effective_disposition":"WAKE","classifier":{"name":"function"},"evidence_event_ids":[],"routing_audit":{"valve":"none","override_cause":"none","margin_status":"active"},"policy_provenance":"trusted:operator-configuration"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fe','participant-host','{"request_id":"6b3315bf0e8987fe","stage":"participant-host","writer":"participant-host","body":{"wake_source":"WAKE","packet_event_count":4,"packet_byte_count":587,"delivered_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart"],"expansion_calls":0,"invoked":true,"outcome":"unknown"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987fe','transport','{"request_id":"6b3315bf0e8987fe","stage":"transport","writer":"transport","body":{"delivery":"sent","detail":"it is up again"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987ff','observation','{"request_id":"6b3315bf0e8987ff","stage":"observation","writer":"observation-provider","body":{"schema_version":2,"trigger_event_id":"silent","continuity_scope_id":"python:room:ops","event_count":5,"byte_count":697,"coverage":{"has_more_before":false,"has_more_after":false,"has_gaps":true,"truncated_by":[],"continuity":"restart-safe","has_restart_gap":false,"max_events":24,"max_bytes":32768,"max_age_seconds":31536000000},"included_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart","silent"]}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987ff','attention','{"request_id":"6b3315bf0e8987ff","stage":"attention","writer":"attention-engine","body":{"classifier_disposition":"WAKE","effective_disposition":"WAKE","classifier":{"name":"function"},"evidence_event_ids":[],"routing_audit":{"valve":"none","override_cause":"none","margin_status":"active"},"policy_provenance":"trusted:operator-configuration"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e8987ff','participant-host','{"request_id":"6b3315bf0e8987ff","stage":"participant-host","writer":"participant-host","body":{"wake_source":"WAKE","packet_event_count":5,"packet_byte_count":697,"delivered_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart","silent"],"expansion_calls":0,"invoked":true,"outcome":"silent"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e898800','observation','{"request_id":"6b3315bf0e898800","stage":"observation","writer":"observation-provider","body":{"schema_version":2,"trigger_event_id":"noise","continuity_scope_id":"python:room:ops","event_count":6,"byte_count":806,"coverage":{"has_more_before":false,"has_more_after":false,"has_gaps":true,"truncated_by":[],"continuity":"restart-safe","has_restart_gap":false,"max_events":24,"max_bytes":32768,"max_age_seconds":31536000000},"included_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart","silent","noise"]}}');
INSERT INTO "receipts" VALUES('6b3315bf0e898800','attention','{"request_id":"6b3315bf0e898800","stage":"attention","writer":"attention-engine","body":{"classifier_disposition":"SUPPRESS","effective_disposition":"SUPPRESS","classifier":{"name":"function"},"evidence_event_ids":[],"routing_audit":{"valve":"none","override_cause":"none","margin_status":"active"},"policy_provenance":"trusted:operator-configuration"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e898801','observation','{"request_id":"6b3315bf0e898801","stage":"observation","writer":"observation-provider","body":{"schema_version":2,"trigger_event_id":"interrupted","continuity_scope_id":"python:room:ops","event_count":7,"byte_count":921,"coverage":{"has_more_before":false,"has_more_after":false,"has_gaps":true,"truncated_by":[],"continuity":"restart-safe","has_restart_gap":false,"max_events":24,"max_bytes":32768,"max_age_seconds":31536000000},"included_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart","silent","noise","interrupted"]}}');
INSERT INTO "receipts" VALUES('6b3315bf0e898801','attention','{"request_id":"6b3315bf0e898801","stage":"attention","writer":"attention-engine","body":{"classifier_disposition":"WAKE","effective_disposition":"WAKE","classifier":{"name":"function"},"evidence_event_ids":[],"routing_audit":{"valve":"none","override_cause":"none","margin_status":"active"},"policy_provenance":"trusted:operator-configuration"}}');
INSERT INTO "receipts" VALUES('6b3315bf0e898801','participant-host','{"request_id":"6b3315bf0e898801","stage":"participant-host","writer":"participant-host","body":{"wake_source":"WAKE","packet_event_count":7,"packet_byte_count":921,"delivered_event_ids":["old","spoken","post:6b3315bf0e8987fd","restart","silent","noise","interrupted"],"expansion_calls":0,"invoked":true,"outcome":"unknown"}}');
CREATE TABLE rooms (
        agent TEXT NOT NULL, room TEXT NOT NULL, scope TEXT NOT NULL,
        platform TEXT NOT NULL, name TEXT, kind TEXT,
        PRIMARY KEY (agent, room, scope)
    );
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "settings" VALUES('pauses','[[null, "lobby", true]]');
CREATE TABLE turns (
        request_id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, room TEXT NOT NULL,
        trigger_event_id TEXT NOT NULL, started_at REAL NOT NULL,
        outcome TEXT,  -- NULL while it runs.
        detail TEXT NOT NULL, measures TEXT NOT NULL,
        saw_back_to REAL NOT NULL  -- When the oldest event of its first snapshot was received.
    );
INSERT INTO "turns" VALUES('6b3315bf0e8987fd','vigil','ops','spoken',1798510015.519,'sent','','{"new_event_ids":["spoken"],"attention_ms":0.1,"disposition":"WAKE","valve":"none","reasons":[],"wake_source":"WAKE","participant_ms":6.6,"action_kind":"message","committed_at_ms":16.2,"total_ms":18.9}',1.79851001550880789758e+09);
INSERT INTO "turns" VALUES('6b3315bf0e8987fe','vigil','ops','restart',1.79851001554109835621e+09,'sent','it is up again','{"new_event_ids":["restart"],"attention_ms":0.1,"disposition":"WAKE","valve":"none","reasons":[],"wake_source":"WAKE","participant_ms":3.0,"action_kind":"privileged","committed_at_ms":19.1,"total_ms":19.3}',1.79851001550880789758e+09);
INSERT INTO "turns" VALUES('6b3315bf0e8987ff','vigil','ops','silent',1.79851001556303763386e+09,'silent','','{"new_event_ids":["silent"],"attention_ms":0.1,"disposition":"WAKE","valve":"none","reasons":[],"wake_source":"WAKE","participant_ms":3.0,"action_kind":"silence","committed_at_ms":4.0,"total_ms":4.1}',1.79851001550880789758e+09);
INSERT INTO "turns" VALUES('6b3315bf0e898800','vigil','ops','noise',1.79851001556915807717e+09,'suppressed','noise','{"new_event_ids":["noise"],"attention_ms":0.2,"disposition":"SUPPRESS","valve":"none","reasons":["noise"],"total_ms":0.5}',1.79851001550880789758e+09);
INSERT INTO "turns" VALUES('6b3315bf0e898801','vigil','ops','interrupted',1.79851001557233047484e+09,NULL,'','{"new_event_ids":["interrupted"],"attention_ms":0.1,"disposition":"WAKE","valve":"none","reasons":[],"wake_source":"WAKE","participant_ms":2.3,"action_kind":"message"}',1.79851001550880789758e+09);
CREATE INDEX events_by_room ON events (agent, room, scope);
CREATE INDEX deletions ON events (agent, room, changed_at) WHERE document IS NULL;
CREATE INDEX turns_by_room ON turns (agent, room, started_at, saw_back_to);
CREATE INDEX open_turns ON turns (request_id) WHERE outcome IS NULL;
CREATE INDEX proposing_turns ON turns (request_id) WHERE outcome = 'awaiting-approval';
CREATE TRIGGER forget_reasons AFTER UPDATE OF outcome ON turns
    WHEN json_array_length(new.measures, '$.reasons') AND EXISTS (
        SELECT 1 FROM events
        WHERE (agent, room) = (new.agent, new.room) AND changed_at >= new.started_at
            AND document IS NULL
    ) BEGIN
        UPDATE turns SET measures = json_remove(measures, '$.reasons'),
            detail = iif(outcome = 'suppressed', '', detail)
        WHERE rowid = new.rowid;
    END;
CREATE INDEX open_effects ON effects (request_id) WHERE status IS NULL;
CREATE INDEX memos_by_origin ON memos (agent, room, scope, origin_event_id);
CREATE INDEX memos_by_time ON memos (kind, due_at);
COMMIT;
