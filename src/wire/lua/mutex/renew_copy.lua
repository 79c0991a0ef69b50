-- Renews a mutex's copy alone, while its slot migrates. See lua/copies.lua.
--
-- KEYS  the copy
-- ARGV  claim id, ttl in ms
-- Reply 1

local expiry, rest = string.match(redis.call('GET', KEYS[1]) or '', '^(%d+)( .*)$')
if expiry and is_mine(rest, ARGV[1]) and not has_finished(rest) then
  -- PEXPIRE goes first: a server that is out of memory allows it, and then the rest. SET removes its TTL.
  redis.call('PEXPIRE', KEYS[1], COUNTER_TTL)
  redis.call('SET', KEYS[1], digits(math.max(tonumber(expiry), millis(clock()) + ARGV[2])) .. rest)
end
return 1
