tidemill run -f totals.sql --catch-up --lateness 0s --output totals.csv
tidemill run -f sessions.sql --catch-up --lateness 0s --output sessions.csv
tidemill run -f edge.sql --follow --lateness 0s --publish edge &
edge=$!
until tidemill inspect edge.state | grep -q "watermark.*00:01:10"; do sleep 0.1; done
tidemill run -f merged.sql --catch-up --output merged.csv
# The publisher is left with a result that its reader has not had.
echo '{"t":125,"host":"a","ms":4}' >> logs/a.jsonl
until tidemill inspect edge.state | grep -q 'watermark.*00:02:05'; do sleep 0.1; done
kill $edge
wait
