echo '{"t":126,"host":"a","ms":0.25}' >> logs/a.jsonl
tidemill run -f totals.sql --output totals.csv --state totals.csv.state --rejects totals.csv.state/rejects.jsonl
tidemill run -f sessions.sql --output sessions.csv --state sessions.csv.state --rejects sessions.csv.state/rejects.jsonl
tidemill run -f edge.sql --publish edge --state edge.state &
tidemill run -f merged.sql --output merged.csv --state merged.csv.state
wait
cat totals.csv totals.csv.state/rejects.jsonl sessions.csv merged.csv
