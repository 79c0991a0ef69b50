-- Goes before both force scripts.

-- Invariant 4: a second copy of a forced unlock must spare the next holder. The first leaves its
-- answer as the length of a tombstone.
local function force_once(private, force)
  if is_buried(private) then
    return redis.call('LLEN', private) - 1
  end
  local removed = force()
  bury(private)
  if removed == 0 then
    redis.call('LPOP', private)
  end
  return removed
end
