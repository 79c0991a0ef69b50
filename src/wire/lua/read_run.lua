-- KEYS  the lock, unless the only other key comes alone; any of the run record, plan and pause
-- Reply {now in ms, {each one's text or ''}}

local texts = {}
for index = math.min(2, #KEYS), #KEYS do
  texts[#texts + 1] = redis.call('GET', KEYS[index]) or ''
end
return {millis(clock()), texts}
