-- KEYS  all, or the lock alone while its slot migrates
-- ARGV  member, kind, ms to stay a holder, whether to bury the claim
-- Reply 1 if the claim was a holder, else 0

local usable = load()
local mine = usable and state and expiry_of(member)
local was_writer = mine and state == 'write'
if mine and ARGV[3] ~= '0' then
  write_even_if_full()
  set_expiry(member, now + ARGV[3])
  local entered = 'since ' .. id_of(member)
  local since = math.floor(-(redis.call('ZSCORE', lock, entered) or -now))
  redis.call('ZADD', lock, 'XX', digits(-since) .. '.5', entered)
elseif mine then
  evict(member)
end
if queue then
  if ARGV[4] == '1' then
    leave_line(member)
    bury(private)
  end
  if usable then
    admit(was_writer)
  end
end
return mine and 1 or 0
