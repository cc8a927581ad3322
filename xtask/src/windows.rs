//! Each kind of window, in Tidemill's SQL and in the SQL that DuckDB needs for it.

/// Lengths are in seconds.
#[derive(Clone, Copy)]
pub(crate) enum Window {
    Tumble(u32),
    Hop { slide: u32, size: u32 },
    Session(u32),
    Calendar(&'static str),
}

impl Window {
    /// Over the column `ts` of `source`.
    pub(crate) fn ours(self, source: &str) -> String {
        match self {
            Window::Tumble(size) => format!("tumble({source}, ts, INTERVAL '{size} seconds')"),
            Window::Hop { slide, size } => {
                format!("hop({source}, ts, INTERVAL '{slide} seconds', INTERVAL '{size} seconds')")
            }
            Window::Session(gap) => format!("session({source}, ts, INTERVAL '{gap} seconds')"),
            Window::Calendar(unit) => format!("tumble({source}, ts, INTERVAL '1 {unit}')"),
        }
    }

    /// `rows` with `window_start` and `window_end`. A session belongs to `keys`.
    pub(crate) fn theirs(self, rows: &str, keys: &str) -> String {
        let ending = |start: &str, length: &str| {
            format!(
                "SELECT *, {start} AS window_start, window_start + INTERVAL '{length}' AS window_end FROM {rows}"
            )
        };
        let select = match self {
            Window::Calendar(unit) => {
                ending(&format!("date_trunc('{unit}', ts)::TIMESTAMP"), &format!("1 {unit}"))
            }
            Window::Tumble(size) => ending(
                &format!("make_timestamp(epoch_us(ts) // {size}000000 * {size}000000)"),
                &format!("{size} seconds"),
            ),
            Window::Hop { slide, size } => {
                let start = format!(
                    "make_timestamp((epoch_us(ts) // {slide}000000 - back) * {slide}000000)"
                );
                let copies = ending(&start, &format!("{size} seconds"));
                format!(
                    "{copies}, range({}) AS slides(back) WHERE ts < window_end",
                    size.div_ceil(slide)
                )
            }
            Window::Session(gap) => format!(
                "SELECT *, min(ts) OVER s AS window_start, max(ts) OVER s + INTERVAL '{gap} seconds' AS window_end \
                 FROM {} WINDOW s AS (PARTITION BY {keys}, nth)",
                numbered_sessions(rows, keys, gap)
            ),
        };
        format!("({select})")
    }
}

/// For DuckDB: `rows` with `nth`, the number of each one's session among those of its `keys`.
pub(crate) fn numbered_sessions(rows: &str, keys: &str, gap: u32) -> String {
    let over = format!("OVER (PARTITION BY {keys} ORDER BY ts)");
    let opens = format!("coalesce(ts >= lag(ts) {over} + INTERVAL '{gap} seconds', true)::INTEGER");
    format!("(SELECT *, sum(opens) {over} AS nth FROM (SELECT *, {opens} AS opens FROM {rows}))")
}
