-- Reads whether a member of a quorum has a vote, and may change that. `listed` is the reply of
-- lua/shard_list.lua, which runs first.
--
-- KEYS  the list's key; the standing, whose value is '<state> <floor> <process> <list>'. The state is
--       'voting', or the time in ms before which the member has no vote
-- ARGV  the three of lua/shard_list.lua, the id of the server's process, 1 if a restart loses nothing,
--       a change, and that change's number:
--         found  a member with no standing votes at once
--         enrol  one with none for this process and list has no vote for so many ms
--         raise  its tokens must exceed the number
--         admit  the same, and it votes if its wait is over
-- Reply {listed, 'blank', 'stale', 'learning' or 'voting', ms of its wait that are left, ms for which the
--        list is in use, the floor, now in microseconds}

local key, list, process, change, number = KEYS[2], ARGV[1], ARGV[4], ARGV[6], tonumber(ARGV[7])
local micros = clock()
local now = millis(micros)
if type(listed) == 'table' then
  return {listed, 'stale', 0, 0, 0, micros}
end

local stored = redis.call('GET', key)
local state, floor, its_process, its_list = string.match(stored or '', '^(%w+) (%d+) (%S+) (.*)$')
if its_list ~= list or (its_process ~= process and ARGV[5] == '0') then
  state = nil
end
floor = tonumber(floor or 0)

if change == 'found' and not stored then
  state = 'voting'
elseif change == 'enrol' and not state then
  state = digits(now + number)
elseif state and (change == 'raise' or change == 'admit') then
  floor = math.max(floor, number)
  state = change == 'admit' and (tonumber(state) or 0) <= now and 'voting' or state
end
if state and (change ~= '' or ARGV[2] ~= '0') then
  -- It lasts as long as the list. PEXPIRE goes first: a server that is out of memory allows it, and then the rest.
  local ttl = digits(math.max(redis.call('PTTL', KEYS[1]), tonumber(ARGV[3])))
  redis.call('PEXPIRE', key, ttl)
  redis.call('SET', key, table.concat({state, digits(floor), process, list}, ' '), 'PX', ttl)
end

local in_use_until = string.match(redis.call('GET', KEYS[1]) or '', '^%d+') or 0
local word = state == 'voting' and state or state and 'learning' or stored and 'stale' or 'blank'
local wait = math.max((tonumber(state or 0) or 0) - now, 0)
return {listed, word, digits(wait), digits(math.max(in_use_until - now, 0)), digits(floor), micros}
