-- KEYS  lock, record, mark
-- ARGV  claim id, ttl in ms, a record or a mark. A mark starts with a zero byte.
-- Reply 1 if the claim has the lock and it is stored, nil if it is a mark and the job has a result, else 0
--
-- A mark has a key of its own, since older releases refuse a record that they cannot read.

if not is_mine(read(), ARGV[1]) then
  return 0
end
if string.byte(ARGV[3]) ~= 0 then
  set_even_if_full(KEYS[2], ARGV[3], ARGV[2])
  redis.call('DEL', KEYS[3])
elseif redis.call('EXISTS', KEYS[2]) == 0 then
  set_even_if_full(KEYS[3], ARGV[3], ARGV[2])
else
  -- The mark is a late copy (invariant 4), or the result was put back after its sender had read none.
  return false
end
return 1
