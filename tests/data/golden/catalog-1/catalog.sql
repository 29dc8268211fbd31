-- datafusion-index catalog, format 1
-- Relative paths start from this file's folder.
SET index.root = 'indexes';
SET index.max_staleness = '5s';
CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'events/';
CREATE EXTERNAL TABLE "names" STORED AS CSV LOCATION 'names.csv' OPTIONS ('delimiter' '|', 'has_header' 'true');
CREATE EXTERNAL TABLE "archive"."By Day" (k BIGINT, "at" ARROW('Timestamp(ms, "UTC")'), "day" DATE) PARTITIONED BY (day) WITH ORDER (k ASC NULLS LAST) STORED AS PARQUET LOCATION 'it''s here/';
CREATE VIEW named AS
  SELECT k, name FROM 'events/' JOIN names USING (k);
