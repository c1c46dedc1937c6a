// Equal denials, told once. One `curl` looks its host up four times, and a client may retry.

const NEAR_MILLISECONDS = 10_000; // Of a group's first, whatever came between.
const NEXT_MILLISECONDS = 60_000; // Of its latest, if nothing did.

export function sameCall(record) {
  const { sandbox_id: sandbox, kind, reason, host, port, method, path, facts } = record;
  // The calls behind one question end differently: a person refuses some, and their client drops the others.
  const cause = reason === "approval" ? [] : [record.rule, record.detail];
  return JSON.stringify([sandbox, kind, reason, host, port, method, path, facts?.path_rest, ...cause]);
}

// From records to rows, both with the newest first. A group stays where its first record is, so no row moves for it.
// It is that record, or the one that names a person, with `key`, the whole `count`, and its `latest` time.
export function grouped(records) {
  const [rows, open] = [[], new Map()];
  for (const record of records.toReversed()) {
    const same = record.verdict === "deny" && !record.action && sameCall(record);
    const [group, time] = [open.get(same), Date.parse(record.time)];
    const isNext = group && group === rows.at(-1) && time - Date.parse(group.latest) < NEXT_MILLISECONDS;
    if (isNext || (group && time - group.began < NEAR_MILLISECONDS)) {
      Object.assign(group, record.actor && !group.actor && record, { count: group.count + record.count, latest: record.time });
    } else {
      rows.push({ ...record, key: record.seq, began: time, latest: record.time });
      if (same) open.set(same, rows.at(-1));
    }
  }
  return rows.reverse();
}
