-- KEYS  lock, a schedule's plan or pause
-- ARGV  the text that was read or '', the new text, ms to keep it or 0 for no end
-- Reply 1 if the new text is stored, else 0

-- Invariant 4: a late copy finds other text. A second copy writes again, or WAIT would prove nothing.
local stored = redis.call('GET', KEYS[2]) or ''
if stored ~= ARGV[1] and stored ~= ARGV[2] then
  return 0
end
-- A server that is out of memory refuses a script whose first write adds data.
redis.call('DEL', KEYS[2])
if ARGV[3] == '0' then
  redis.call('SET', KEYS[2], ARGV[2])
else
  redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
end
return 1
