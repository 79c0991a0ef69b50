-- Writes what a client knows of this primary's life into the marker, and reads what all of them know.
--
-- KEYS  the marker. Its value is '<identity> <when that was first seen> <last loss of data, or 0>', in ms
-- ARGV  the life's identity, the least ms that the process has been up, 1 if it is a promoted replica,
--       and the client's news: '', or
--         restart   it lost data so many ms ago, as when it started
--         failover  it lost data when it was promoted
--         step      its clock has just stepped forward
--         nudge     the same, but by less than the settle makes up for
--       Last comes 1 if the server evicts keys that have a TTL
-- Reply {when it was first seen, ms since then, ms since the loss or -1}

local KEPT = '2592000000' -- 30 days
local LONGEST_WAIT = 120000 -- ms

local key, news, now = KEYS[1], ARGV[4], millis(clock())
local stored = redis.pcall('GET', key)
local identity, seen, loss = string.match(type(stored) == 'string' and stored or '', '^(%S+) (%d+) (%d+)$')
-- If the clock has gone back, a stored time may be ahead of it.
seen, loss = math.min(tonumber(seen) or now, now), math.min(tonumber(loss) or 0, now)

-- Unless it came by replication, another life's marker came from a snapshot.
local has_restarted = identity and identity ~= ARGV[1] and ARGV[3] == '0'
if identity ~= ARGV[1] or news == 'step' or news == 'nudge' then
  seen = now
end
if has_restarted or news == 'restart' then
  loss = math.max(loss, now - ARGV[2])
end
if news == 'failover' or news == 'step' then
  loss = math.max(loss, seen)
end

-- PEXPIRE goes first: a server that is out of memory allows it, and then the rest.
redis.call('PEXPIRE', key, KEPT)
local value = ARGV[1] .. ' ' .. digits(seen) .. ' ' .. digits(loss)
if ARGV[5] == '1' and now - loss < LONGEST_WAIT then
  -- It must not be evicted while new locks wait. A later client gives it its TTL again.
  redis.call('SET', key, value)
else
  redis.call('SET', key, value, 'PX', KEPT)
end
return {math.floor(seen), math.floor(now - seen), loss > 0 and math.floor(now - loss) or -1}
