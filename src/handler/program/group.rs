//! A child's process group, which ends with its handle, and with this process.

use std::io;

use rustix::process::{Pid, Signal, kill_process_group};

pub(super) struct Group {
    leader: Pid,
    #[cfg(target_os = "linux")]
    _lifeline: (io::PipeReader, io::PipeWriter),
}

impl Group {
    pub fn led_by(leader: Pid) -> io::Result<Self> {
        Ok(Self {
            leader,
            #[cfg(target_os = "linux")]
            _lifeline: lifeline(leader).inspect_err(|_| kill(leader))?,
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        kill(self.leader);
    }
}

fn kill(leader: Pid) {
    // It fails only if no member is left.
    _ = kill_process_group(leader, Signal::KILL);
}

/// A pipe whose closing has the kernel kill the group, so that even `kill -9` leaves no orphans.
/// `PR_SET_PDEATHSIG` would spare grandchildren, and would fire when the spawning thread ends.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn lifeline(leader: Pid) -> io::Result<(io::PipeReader, io::PipeWriter)> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    let (reader, writer) = io::pipe()?;
    let settings = [
        (libc::F_SETOWN, -leader.as_raw_pid()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC),
    ];
    // Whichever end closes first, the other one signals.
    for end in [reader.as_raw_fd(), writer.as_raw_fd()] {
        for (command, argument) in settings {
            // SAFETY: the descriptor is open, and these commands take an integer.
            if unsafe { libc::fcntl(end, command, argument) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    Ok((reader, writer))
}
