-- KEYS  lock, record
-- ARGV  claim id, window in ms, record
-- Reply 1 if the claim has the lock and the record is stored, else 0

if not is_mine(read(), ARGV[1]) then
  return 0
end
set_even_if_full(KEYS[2], ARGV[3], ARGV[2])
return 1
