-- Goes before every script but the shortcuts. Times are the server's, so no two clocks are ever compared.
--
-- The scripts use nothing newer than Redis 6.0, and run on Lua 5.1 to 5.4. From 5.3 a float is no
-- integer even if it is whole, and a server may send it as text, so no reply holds one.

local LINE_TTL = 3000       -- ms that a mark or signal outlives its last refresh
local TOMBSTONE_TTL = 10000 -- ms for which a late acquire of an abandoned claim is refused
local COUNTER_TTL = '3600000'
local ABSURD = 1e11         -- ms. No client stores a time that is three years ahead

-- Lua's own number formatting keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- The time in microseconds, as text.
local function clock()
  local time = redis.call('TIME')
  return time[1] .. string.sub('00000' .. time[2], -6)
end

local function millis(micros)
  return math.floor(micros / 1000)
end

-- The last token given, or nothing if the counter holds what no client could have stored.
local function last_token(counter)
  local last = tonumber(redis.call('GET', counter) or 0)
  return last and last >= 0 and last < 2 ^ 53 - 1 and math.floor(last)
end

-- A counter lasts until the clock has long passed it.
local function counter_ttl(token, micros)
  return digits(COUNTER_TTL + math.min(math.max(millis(token - micros), 0), ABSURD))
end

-- Invariant 3: the token is max(now, last + 1). A bare number says that it is the clock itself.
-- A quorum may reserve `spare` numbers after it, and ask for at `least` some token.
local function next_token(counter, micros, spare, least)
  local now, last = tonumber(micros), last_token(counter)
  if not last then
    return {'damaged', counter}
  end
  local token = math.max(now, last + 1, tonumber(least or 0))
  redis.call('SET', counter, digits(token + (spare or 0)), 'PX', counter_ttl(token, now))
  return token == now and token or {'ahead', token}
end

-- Ends the BLPOP of the claim whose private list this is.
local function wake(private)
  redis.call('RPUSH', private, 'go')
  redis.call('PEXPIRE', private, LINE_TTL)
end

-- Ends the claim's BLPOP with one item, and leaves another that refuses its acquire.
local function bury(private)
  redis.call('DEL', private)
  redis.call('RPUSH', private, 'gone', 'gone')
  redis.call('PEXPIRE', private, TOMBSTONE_TTL)
end

local function is_buried(private)
  return redis.call('LINDEX', private, 0) == 'gone'
end
