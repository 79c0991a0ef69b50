-- KEYS  lock, run record
-- ARGV  claim id, ms to keep it, the record or '' to remove it, the record that was read or ''
-- Reply 1 if the record is stored, else 0

local function position(record)
  local period, step = string.match(record, '^1 (%d+) (%d+) ')
  return tonumber(period), tonumber(step)
end

-- A run that has lost its lock may still say how it ended, unless another has begun.
local stored, record, is_held = redis.call('GET', KEYS[2]), ARGV[3], is_mine(read(), ARGV[1])
if not is_held and not is_mine(stored, ARGV[1]) then
  return 0
end
-- Invariant 4: records only move forward, unless the holder replaces the very one that it read. A
-- second copy writes again, or WAIT would prove nothing.
if stored and stored ~= record and not (is_held and stored == ARGV[4]) then
  local last_period, last_step = position(stored)
  local period, step = position(record)
  if not (last_period and period) or period < last_period or (period == last_period and step <= last_step) then
    return 0
  end
  if not is_held then
    record = record .. ' lost=1'
  end
end
if record == '' then
  redis.call('DEL', KEYS[2])
else
  set_even_if_full(KEYS[2], record, ARGV[2])
end
return 1
