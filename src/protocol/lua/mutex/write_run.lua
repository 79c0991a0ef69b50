-- KEYS  lock, run record
-- ARGV  claim id, ms to keep it, record
-- Reply 1 if the record is stored, else 0

local function position(record)
  local period, step = string.match(record, '^1 (%d+) (%d+) ')
  return tonumber(period), tonumber(step)
end

-- A run that has lost its lock may still say how it ended, unless another has begun.
local stored = redis.call('GET', KEYS[2])
if not is_mine(read(), ARGV[1]) and not is_mine(stored, ARGV[1]) then
  return 0
end
-- Invariant 4: records only move forward. A second copy writes again, or WAIT would prove nothing.
if stored and stored ~= ARGV[3] then
  local last_period, last_step = position(stored)
  local period, step = position(ARGV[3])
  if not last_period or period < last_period or (period == last_period and step <= last_step) then
    return 0
  end
end
set_even_if_full(KEYS[2], ARGV[3], ARGV[2])
return 1
