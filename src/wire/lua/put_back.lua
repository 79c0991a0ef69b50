-- Puts back a record that the server may have lost, unless it has a later one.
--
-- KEYS  lock; a run-once record or mark, or a schedule's run record or pause; for a mark, its record
-- ARGV  the record, ms to keep it or 0 for no end, the key's part
-- Reply 1

-- A run is ordered by its period and step, and a pause or its end by when it was set.
local ORDER = {run = '^1 (%d+) (%d+) ', pause = ' at=(%d+)()'}

-- The job has finished since its mark was seen.
if KEYS[3] and redis.call('EXISTS', KEYS[3]) == 1 then
  return 1
end
local stored, order = redis.call('GETRANGE', KEYS[2], 0, 4095), ORDER[ARGV[3]]
if stored ~= '' then
  local last, last_step = string.match(order and stored or '', order or '.')
  local ours, step = string.match(ARGV[1], order or '^$')
  last, ours = tonumber(last or 'x'), tonumber(ours or 'x')
  if not (last and ours) or ours < last or (ours == last and tonumber(step) <= tonumber(last_step)) then
    return 1
  end
end
-- A server that is out of memory refuses a script whose first write adds data.
redis.call('DEL', KEYS[2])
if ARGV[2] == '0' then
  redis.call('SET', KEYS[2], ARGV[1])
else
  redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
end
return 1
