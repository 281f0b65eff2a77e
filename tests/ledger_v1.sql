-- A ledger of version 1, which every release must open. Never change it: a new version gets a
-- sample of its own.
PRAGMA application_id = 1382118508;
PRAGMA user_version = 1;
CREATE TABLE heading (currency TEXT NOT NULL, timezone TEXT NOT NULL);
CREATE TABLE pages (id INTEGER PRIMARY KEY, start INTEGER NOT NULL, revision INTEGER NOT NULL);
CREATE INDEX pages_by_start ON pages (start);
CREATE TABLE service (
  page INTEGER NOT NULL, device TEXT NOT NULL,
  price_per_hour INTEGER NOT NULL, memory_weight REAL NOT NULL, lanes INTEGER NOT NULL,
  memory_bytes INTEGER NOT NULL, owner TEXT NOT NULL,
  nanoseconds INTEGER NOT NULL, cost INTEGER NOT NULL,
  PRIMARY KEY (page, device)) WITHOUT ROWID;
CREATE TABLE usage (
  page INTEGER NOT NULL, tenant TEXT NOT NULL, model TEXT NOT NULL, version INTEGER NOT NULL,
  device TEXT NOT NULL,
  requests INTEGER NOT NULL, refused INTEGER NOT NULL, failed INTEGER NOT NULL,
  input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
  device_nanoseconds INTEGER NOT NULL, byte_seconds INTEGER NOT NULL, cost INTEGER NOT NULL,
  PRIMARY KEY (page, tenant, model, version, device)) WITHOUT ROWID;

INSERT INTO heading VALUES ('EUR', 'Asia/Kolkata');
-- 23:45 on 31 January 2025 there, and then 00:00 on 1 and on 2 February.
INSERT INTO pages VALUES (11, 1738347300, 3600), (12, 1738348200, 3600), (13, 1738434600, 3600);
INSERT INTO service VALUES
  (11, 'gpu0', 4000000, 0.25, 1, 17179869184, '', 900000000000, 1000000),
  (12, 'gpu0', 4000000, 0.25, 1, 17179869184, '', 900000000000, 1000000),
  (13, 'gpu0', 8000000, 0.25, 1, 17179869184, '', 900000000000, 2000000);
INSERT INTO usage VALUES
  (11, 'search', 'embed', 1, 'gpu0', 7, 0, 0, 0, 0, 120000000000, 0, 100000),
  (12, 'search', 'embed', 1, 'gpu0', 100, 0, 1, 0, 0, 126000000000, 0, 105000),
  (12, 'search', 'embed', 1, '', 0, 5, 0, 0, 0, 0, 0, 0),
  (12, '=ads,café', 'chat', 1, 'gpu0', 10, 0, 0, 300, 400, 96000000000, 7730941132800, 205000),
  (13, 'search', 'embed', 2, 'gpu0', 50, 0, 0, 0, 0, 60000000000, 0, 100000),
  (13, 'search', 'chat', 1, 'gpu0', 1, 0, 0, 30, 40, 3000000000, 0, 5000);
