//! Bars of locks per second, with a panel for each workload.

pub type Panel = (&'static str, Vec<(&'static str, f64)>);

const COLUMNS: usize = 3;
const WIDTH: usize = 340;
const ROW: usize = 16;

pub fn draw(panels: &[Panel]) -> String {
    let (mut body, mut top) = (String::new(), 0);
    for band in panels.chunks(COLUMNS) {
        for (column, (title, bars)) in band.iter().enumerate() {
            let left = 10 + column * WIDTH;
            body += &format!(
                "<text x='{left}' y='{}' font-weight='bold'>{title}</text>\n",
                top + 22
            );
            let longest = bars.iter().map(|bar| bar.1).fold(1.0, f64::max);
            for (row, (library, speed)) in bars.iter().enumerate() {
                let (x, y, length) = (
                    left + 130,
                    top + 30 + row * ROW,
                    (speed / longest * 140.0) as usize,
                );
                let colour = if library.starts_with("leasehold") {
                    "#c2410c"
                } else {
                    "#94a3b8"
                };
                body += &format!(
                    "<text x='{left}' y='{0}'>{library}</text><text x='{1}' y='{0}'>{speed:.0}</text>\
                     <rect x='{x}' y='{y}' width='{length}' height='12' fill='{colour}'/>\n",
                    y + 10,
                    x + length + 4,
                );
            }
        }
        top += 40 + ROW * band.iter().map(|panel| panel.1.len()).max().unwrap_or(0);
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {top}' font-family='sans-serif' \
         font-size='11'>\n<title>Locks per second</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        COLUMNS * WIDTH
    )
}
