-- Goes before both reclaim scripts. Their last three arguments are the grant's token, the last token
-- that its holder has used, and when the server's present life began, in microseconds.
--
-- A quorum sends '' for the last, as its majority has already settled whose the lock is. The key is then
-- written if it is free, and no other holder is displaced. A new grant whose token must be raised sends 0,
-- and its key is never written.

local token, last_used, began = ARGV[#ARGV - 2], ARGV[#ARGV - 1], ARGV[#ARGV]

-- Whether this life has granted a lock in the slot. Someone else may then have had this one, and its
-- holder must be told. Until then a reclaim writes the counter with a leading zero, as it grants nothing.
local function has_granted(counter)
  local last = began ~= '' and redis.call('GET', counter)
  return began == '0' or (last and string.sub(last, 1, 1) ~= '0' and (tonumber(last) or 0) >= tonumber(began))
end

-- Invariant 3: the next token must be greater, even if this life's clock is behind the last one's.
local function raise(counter)
  if tonumber(last_used) > (last_token(counter) or math.huge) then
    local zero = has_granted(counter) and '' or '0'
    redis.call('SET', counter, zero .. last_used, 'PX', counter_ttl(last_used, clock()))
  end
end
