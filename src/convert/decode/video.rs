//! Videos, decoded by the `ffmpeg` program.
//!
//! Starting ffmpeg or ffprobe takes as long as decoding a short clip, so one process does everything:
//! it sends frames as PAM pictures, each with its size, and its log tells the frame rate and how
//! the pixels are stored.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use regex::Regex;

use super::input::read_vec;
use super::raster::{Colour, swap_bytes};
use super::{Codec, Count, Decoded, Extras, Opened, Purpose, Raster};
use crate::DType;

const MISSING: &str = "reading a video needs the ffmpeg program on PATH; install it with \
    `sudo apt-get install ffmpeg`, `brew install ffmpeg` or `conda install -c conda-forge ffmpeg`";
/// Starting ffmpeg again to drop frames pays off if that spares it sending this many bytes.
const RESTART_WORTH: f64 = 200e6;

/// Whether ffmpeg has turned out to be older than 5.1, which renamed an option that we need.
static IS_OLD: AtomicBool = AtomicBool::new(false);

/// What ffmpeg is asked for.
struct Request {
    url: OsString,
    extras: Extras,
    /// A decoder other than the usual one.
    decoder: Option<&'static str>,
}

struct Video {
    request: Request,
    ffmpeg: Ffmpeg,
    raster: Raster,
    expected_frames: usize,
    /// By how many bits ffmpeg has widened samples that have to keep their values.
    widened: u32,
    /// Whether the header of the next frame has been read already.
    peeked: bool,
}

pub(super) fn open(path: &Path, purpose: Purpose, extras: Extras) -> Decoded<Opened> {
    // The protocol keeps a name such as `-y.mp4` or `rtp:a.mp4` a file's name.
    let mut url = OsString::from("file:");
    url.push(path);
    let mut request = Request { url, extras, decoder: None };
    let mut ffmpeg = Ffmpeg::start(&request, 1)?;
    let mut first = ffmpeg.frame_header();
    if first.as_ref().is_err_and(|problem| problem.to_string().contains("Unrecognized option 'fps_mode'")) {
        IS_OLD.store(true, Ordering::Relaxed);
        ffmpeg = Ffmpeg::start(&request, 1)?;
        first = ffmpeg.frame_header();
    }
    let mut first = first?;
    let Summary { stream, seconds } = ffmpeg.summary.recv().unwrap_or_default();
    if extras.alpha && stream.alpha_decoder().is_some() {
        request.decoder = stream.alpha_decoder();
        ffmpeg = Ffmpeg::start(&request, 1)?;
        first = ffmpeg.frame_header()?;
    }
    let raster = first.ok_or("the video holds no frames")?;
    let frame_rate = stream
        .rate
        .and_then(standard_rate)
        .or_else(|| exact_rate(&request.url, stream.number))
        .or(stream.rate);
    let expected_frames = ((seconds * frame_rate.unwrap_or(0.0)).round() as usize).max(1);
    let bits = 8 * raster.dtype.size() as u32;
    let dropped = Extras { depth: stream.bits() > bits, alpha: stream.has_alpha() && !extras.alpha };
    let keeps_values = purpose != Purpose::Image && stream.is_grey_or_rgb();
    let widened = if keeps_values { bits.saturating_sub(stream.bits()) } else { 0 };
    let video = Video { request, ffmpeg, raster: raster.clone(), expected_frames, widened, peeked: true };
    Ok(Opened { count: Count::About(expected_frames), frame_rate, dropped, ..Opened::still(video, raster) })
}

impl Codec for Video {
    fn picture(&mut self) -> Decoded<Option<Vec<u8>>> {
        if !std::mem::take(&mut self.peeked) {
            let Some(raster) = self.ffmpeg.frame_header()? else {
                return Ok(None);
            };
            if raster != self.raster {
                return Err("its frames change their size or colours; re-encode it with ffmpeg".into());
            }
        }
        let samples = read_vec(&mut self.ffmpeg.frames, self.raster.len() as u64);
        let mut samples = samples.map_err(|error| self.ffmpeg.finish().err().unwrap_or(error.into()))?;
        swap_bytes(&mut samples, self.raster.dtype.size());
        match (self.widened, self.raster.dtype) {
            (0, _) => {}
            (bits, DType::U8) => samples.iter_mut().for_each(|sample| *sample >>= bits),
            (bits, _) => (samples.as_chunks_mut().0.iter_mut())
                .for_each(|sample| *sample = (u16::from_le_bytes(*sample) >> bits).to_le_bytes()),
        }
        Ok(Some(samples))
    }

    fn keep_every(&mut self, step: usize) -> bool {
        let spared = self.expected_frames as f64 * self.raster.len() as f64 * (1.0 - 1.0 / step as f64);
        if spared >= RESTART_WORTH
            && let Ok(ffmpeg) = Ffmpeg::start(&self.request, step)
        {
            (self.ffmpeg, self.peeked) = (ffmpeg, false);
            return true;
        }
        false
    }
}

/// A running ffmpeg. Dropping it ends the process.
struct Ffmpeg {
    process: Child,
    frames: BufReader<UnixStream>,
    summary: Receiver<Summary>,
    log: Option<JoinHandle<Complaints>>,
}

impl Ffmpeg {
    fn start(Request { url, extras, decoder }: &Request, every: usize) -> Decoded<Self> {
        // Of these, ffmpeg takes the narrowest that loses least.
        let formats = match (extras.depth, extras.alpha) {
            (false, false) => "rgb24|gray|gray16be",
            (true, false) => "rgb24|gray|gray16be|rgb48be",
            (false, true) => "rgb24|gray|gray16be|rgba|ya8|ya16be",
            (true, true) => "rgb24|gray|gray16be|rgba|ya8|ya16be|rgb48be|rgba64be",
        };
        // ffmpeg counts from 0 again where the frames change their size, so it is to log each frame 0.
        let select =
            if every > 1 { format!("select='if(n,not(mod(n,{every})),print(1))',") } else { String::new() };
        // A socket's buffer can hold whole frames, and costs the kernel less than a pipe's.
        let (frames, output) = UnixStream::pair()?;
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&output, 4 << 20);
        let mut process = Command::new("ffmpeg")
            .args(["-nostdin", "-hide_banner", "-nostats", "-loglevel", "repeat+level+info", "-xerror"])
            .args(decoder.iter().flat_map(|decoder| ["-c:v", decoder]))
            .args(["-protocol_whitelist", "file", "-i"])
            .arg(url)
            .args(["-an", "-sn", "-dn", "-vf", &format!("{select}format={formats}")])
            // Without this, ffmpeg repeats and drops frames to reach a constant rate.
            .args([if IS_OLD.load(Ordering::Relaxed) { "-vsync" } else { "-fps_mode" }, "passthrough"])
            .args(["-c:v", "pam", "-threads", "1", "-f", "image2pipe", "-avioflags", "direct", "pipe:1"])
            .env("AV_LOG_FORCE_NOCOLOR", "1")
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(output))
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => MISSING.to_owned(),
                _ => format!("ffmpeg cannot be started: {error}"),
            })?;
        let stderr = process.stderr.take().ok_or("ffmpeg has no log")?;
        let (sender, summary) = channel();
        let log = Some(thread::spawn(move || read_log(stderr, &sender)));
        Ok(Self { process, frames: BufReader::with_capacity(128, frames), summary, log })
    }

    /// Reads the header of the next frame, or gives `None` once ffmpeg has ended well.
    fn frame_header(&mut self) -> Decoded<Option<Raster>> {
        let [mut height, mut width, mut channels, mut max] = [0; 4];
        for line in (&mut self.frames).lines() {
            let line = line?;
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("HEIGHT", value) => height = value.parse()?,
                ("WIDTH", value) => width = value.parse()?,
                ("DEPTH", value) => channels = value.parse()?,
                ("MAXVAL", value) => max = value.parse()?,
                ("ENDHDR", _) => {
                    let dtype = if max > 255 { DType::U16 } else { DType::U8 };
                    return Raster::new(height, width, channels, dtype, Colour::Direct).map(Some);
                }
                _ => {}
            }
        }
        self.finish().map(|()| None)
    }

    /// Waits for the process, whose output has ended, and says whether it read the whole video.
    fn finish(&mut self) -> Decoded<()> {
        let status = self.process.wait()?;
        let Complaints { first, truncated, starts } =
            self.log.take().and_then(|log| log.join().ok()).unwrap_or_default();
        if starts > 1 {
            return Err(
                "its frames change their size or colours, which upsets --every; re-encode it with ffmpeg"
                    .into(),
            );
        }
        if status.success() && !truncated {
            return Ok(());
        }
        let said = if first.is_empty() { status.to_string() } else { first.join("; ") };
        Err(format!("it is truncated, damaged or not a video (ffmpeg: {said}); copy it again, or re-encode it with ffmpeg").into())
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// What ffmpeg's log says of the file, and of the stream that it chose.
#[derive(Default)]
struct Summary {
    stream: Stream,
    seconds: f64,
}

/// One video stream of a file.
#[derive(Default)]
struct Stream {
    number: usize,
    codec: String,
    /// The name of its pixel format, such as `yuv420p10le`.
    pixels: String,
    /// Frames a second, to two decimals.
    rate: Option<f64>,
    /// Whether the container holds an alpha channel beside the stream, as WebM does.
    has_side_alpha: bool,
}

impl Stream {
    /// The bits of a sample. Only formats wider than a byte name a byte order.
    fn bits(&self) -> u32 {
        let Some(name) = self.pixels.strip_suffix("le").or(self.pixels.strip_suffix("be")) else {
            return if self.pixels.starts_with("mono") { 1 } else { 8 };
        };
        match name.rsplit(char::is_alphabetic).next().and_then(|digits| digits.parse().ok()) {
            Some(444 | 555 | 565) => 8,
            Some(bits @ 9..16) => bits,
            _ => 16,
        }
    }

    fn has_alpha(&self) -> bool {
        let marks = ["yuva", "ayuv", "ya", "gbrap", "rgba", "bgra", "argb", "abgr"];
        self.has_side_alpha || marks.iter().any(|mark| self.pixels.starts_with(mark))
    }

    /// Whether its samples reach us without a change of colour space.
    fn is_grey_or_rgb(&self) -> bool {
        ["mono", "gray", "gbr"].iter().any(|mark| self.pixels.starts_with(mark))
    }

    /// The decoder that reads its alpha channel, if ffmpeg's own does not.
    fn alpha_decoder(&self) -> Option<&'static str> {
        match (self.has_side_alpha, self.codec.as_str()) {
            (true, "vp8") => Some("libvpx"),
            (true, "vp9") => Some("libvpx-vp9"),
            _ => None,
        }
    }
}

/// The errors in ffmpeg's log.
#[derive(Default)]
struct Complaints {
    first: Vec<String>,
    /// Whether the file ended too soon, which ffmpeg does not always count as a failure.
    truncated: bool,
    /// How often ffmpeg began to count frames, if it drops some.
    starts: usize,
}

/// Reads the log to its end, and sends the summary as soon as it is known.
fn read_log(log: ChildStderr, sender: &Sender<Summary>) -> Complaints {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let lines = [
            r"^\[info\]   Duration: (?<hours>[0-9]+):(?<minutes>[0-9]+):(?<seconds>[0-9.]+)",
            r"^\[info\]   Stream #0:(?<chosen>[0-9]+)[^ ]* ->",
            r"^\[info\] +Stream #0:(?<stream>[0-9]+).*: Video: (?<codec>\w+)[^,]*, (?<pixels>\w+)(?:.*?, (?<rate>[0-9.]+) (?:fps|tbr))?",
            r"^\[info\] +(?<alpha>alpha_mode|ALPHA_MODE) *: 1",
            r"(?<start>\[info\] 1\.000000)\s*$",
            r"^(?<begun>\[info\] Output #0)",
            r"\[(?:error|fatal|panic)\] (?<error>.*)",
        ];
        Regex::new(&lines.join("|")).expect("the pattern is valid")
    });
    let (mut summary, mut streams, mut complaints) =
        (Some(Summary::default()), Vec::<Stream>::new(), Complaints::default());
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let Some(found) = LINE.captures(&line) else {
            continue;
        };
        let number = |name: &str| found.name(name).and_then(|text| text.as_str().parse::<f64>().ok());
        if let Some(error) = found.name("error").map(|error| error.as_str().trim()) {
            complaints.truncated |= error.contains("ended prematurely") || error.contains("partial file");
            if complaints.first.len() < 2 {
                complaints.first.push(error.to_owned());
            }
        } else if found.name("start").is_some() {
            complaints.starts += 1;
        } else if let Some(known) = &mut summary {
            if let [Some(hours), Some(minutes), Some(seconds)] = ["hours", "minutes", "seconds"].map(number) {
                known.seconds = (hours * 60.0 + minutes) * 60.0 + seconds;
            } else if let Some(stream) = number("stream") {
                let (codec, pixels) = (found["codec"].to_owned(), found["pixels"].to_owned());
                let (number, rate) = (stream as usize, number("rate"));
                streams.push(Stream { number, codec, pixels, rate, has_side_alpha: false });
            } else if found.name("alpha").is_some() {
                streams.last_mut().into_iter().for_each(|stream| stream.has_side_alpha = true);
            } else if let Some(mut known) = summary.take() {
                let chosen = number("chosen").unwrap_or(0.0) as usize;
                known.stream = streams.drain(..).find(|stream| stream.number == chosen).unwrap_or_default();
                let _ = sender.send(known);
            }
        }
    }
    complaints
}

/// The usual frame rate that prints as `rounded`: a multiple of a half, or an NTSC rate such as 30000/1001.
fn standard_rate(rounded: f64) -> Option<f64> {
    let rates = [(rounded * 2.0).round() / 2.0, rounded.ceil() * 1000.0 / 1001.0];
    rates.into_iter().find(|rate| *rate > 0.0 && (rate - rounded).abs() < 0.005)
}

/// Asks ffprobe for the mean frame rate of a stream.
fn exact_rate(url: &OsString, stream: usize) -> Option<f64> {
    let output = Command::new("ffprobe")
        .args(["-loglevel", "quiet", "-protocol_whitelist", "file", "-select_streams", &stream.to_string()])
        .args(["-show_entries", "stream=avg_frame_rate", "-of", "default=noprint_wrappers=1:nokey=1"])
        .arg(url)
        .output();
    let text = String::from_utf8(output.ok()?.stdout).ok()?;
    let (frames, seconds) = text.lines().next()?.split_once('/')?;
    Some(frames.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?).filter(|rate| rate.is_normal())
}
