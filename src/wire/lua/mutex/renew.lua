-- KEYS  lock
-- ARGV  claim id, ttl in ms, and after a turn the new value before and after the time
-- Reply 1 if the claim has the lock, else 0

local held = read()
if not is_mine(held, ARGV[1]) or has_finished(held) then
  return 0
end
local value = ARGV[3] and ARGV[3] .. string.match(held, 'since=(%d+)') .. ARGV[4]
-- It never shortens, as it may land after an extension. It always writes, or WAIT would prove nothing.
return update(digits(math.max(tonumber(ARGV[2]), time_left(), 1)), value) and 1 or 0
