//! The terminal's alternate screen, for as long as `top` runs.

use std::{
    env,
    io::{self, IsTerminal, Read, Write},
    thread,
};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::layout::{Line, Style};

/// The alternate screen, no cursor, and no wrapping of lines.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub struct Screen {
    /// What to restore, if standard input is a terminal.
    modes: Option<Termios>,
    quit: flume::Receiver<()>,
    has_colors: bool,
}

impl Screen {
    pub fn is_available() -> bool {
        io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|it| it != "dumb")
    }

    pub fn open() -> io::Result<Screen> {
        let (sender, quit) = flume::bounded(1);
        let has_colors = env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        let screen = Screen { modes: termios::tcgetattr(io::stdin()).ok(), quit, has_colors };
        if let Some(mut modes) = screen.modes.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            // Ctrl-Z and Ctrl-\ would leave the terminal as it is now.
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
            modes.special_codes[SpecialCodeIndex::VQUIT] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
            thread::Builder::new().name("keys".to_owned()).spawn(move || {
                let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
                keys.any(|key| key.eq_ignore_ascii_case(&b'q'));
                _ = sender.send(());
            })?;
        }
        write(ENTER)?;
        Ok(screen)
    }

    /// Columns and lines.
    pub fn size(&self) -> (usize, usize) {
        let size =
            termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
        size.map_or((80, 24), |it| (it.ws_col.into(), it.ws_row.into()))
    }

    /// In one write, and over the old text, so that nothing flickers.
    pub fn draw(&self, lines: &[Line]) -> io::Result<()> {
        let mut text = String::new();
        for (row, line) in (1..).zip(lines) {
            let style = match line.style {
                Style::Plain => "0",
                Style::Header => "7",
                Style::Alarm if self.has_colors => "1;31",
                Style::Alarm => "1",
            };
            // The last line also clears all below it.
            let clear = if row == lines.len() { 'J' } else { 'K' };
            text += &format!("\x1b[{row};1H\x1b[{clear}\x1b[{style}m{}\x1b[0m", line.text);
        }
        write(&text)
    }

    /// Completes at the key `q`, or when the terminal is gone.
    pub async fn until_quit(&self) {
        if self.quit.recv_async().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = write(LEAVE);
        if let Some(modes) = &self.modes {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, modes);
        }
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}
