-- Goes before a script whose reply counts as a member's vote. A client sees that a member has restarted,
-- but only this shows in time that it has been flushed.
--
-- KEYS  the script's own, and then the standing

if string.sub(redis.call('GET', table.remove(KEYS)) or '', 1, 7) ~= 'voting ' then
  return redis.error_reply('NOVOTE it has lost its data')
end
