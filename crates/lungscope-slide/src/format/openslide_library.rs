//! OpenSlide's C interface, loaded when it is first needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::SlideProblem;

/// Names the library's file or folder, where the system would not find it.
const VARIABLE: &str = "LUNGSCOPE_OPENSLIDE";

/// The library's names, newest first; folders that the system does not search by itself; and how to install it.
const PLATFORM: (&[&str], &[&str], &str) = if cfg!(windows) {
    (&["libopenslide-1.dll", "libopenslide-0.dll"], &[], "unpack it from openslide.org and add its bin folder to PATH")
} else if cfg!(target_os = "macos") {
    let folders = &["/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"];
    (&["libopenslide.1.dylib", "libopenslide.0.dylib"], folders, "run `brew install openslide`")
} else {
    (&["libopenslide.so.1", "libopenslide.so.0"], &[], "run `apt install openslide-tools` or `dnf install openslide`")
};

type Raw = *mut c_void;

/// The functions of `openslide.h` that are used, which are the same in versions 3.4 and 4.
struct Library {
    version: unsafe extern "C" fn() -> *const c_char,
    open: unsafe extern "C" fn(*const c_char) -> Raw,
    close: unsafe extern "C" fn(Raw),
    error: unsafe extern "C" fn(Raw) -> *const c_char,
    property: unsafe extern "C" fn(Raw, *const c_char) -> *const c_char,
    level_count: unsafe extern "C" fn(Raw) -> i32,
    level_size: unsafe extern "C" fn(Raw, i32, *mut i64, *mut i64),
    level_downsample: unsafe extern "C" fn(Raw, i32) -> f64,
    read: unsafe extern "C" fn(Raw, *mut u32, i64, i64, i32, i64, i64),
    /// Keeps the functions in memory.
    _code: libloading::Library,
}

impl Library {
    /// # Safety
    ///
    /// The file is OpenSlide 3.4 or 4. Loading a library runs its code, and its functions are trusted to match
    /// `openslide.h`.
    unsafe fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the caller vouches that the file is OpenSlide, and each type is that of `openslide.h`.
        unsafe {
            let code = libloading::Library::new(path.as_os_str())?;
            Ok(Self {
                version: *code.get("openslide_get_version")?,
                open: *code.get("openslide_open")?,
                close: *code.get("openslide_close")?,
                error: *code.get("openslide_get_error")?,
                property: *code.get("openslide_get_property_value")?,
                level_count: *code.get("openslide_get_level_count")?,
                level_size: *code.get("openslide_get_level_dimensions")?,
                level_downsample: *code.get("openslide_get_level_downsample")?,
                read: *code.get("openslide_read_region")?,
                _code: code,
            })
        }
    }

    /// The error says what to do.
    fn get() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let (names, folders, install) = PLATFORM;
        let within = |folder: &Path| names.iter().map(|name| folder.join(name)).collect::<Vec<_>>();
        let find = || {
            let given = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
            let paths = match &given {
                Some(folder) if folder.is_dir() => within(folder),
                Some(file) => vec![file.clone()],
                None => [""].iter().chain(folders).flat_map(|folder| within(Path::new(folder))).collect(),
            };
            // SAFETY: each path has OpenSlide's file name, or is the one that the user gave as OpenSlide.
            let library = paths.iter().find_map(|path| unsafe { Self::load(path) }.ok());
            library.ok_or_else(|| match given {
                Some(path) => format!("not at {}; correct {VARIABLE}, or unset it and {install}", path.display()),
                None => format!("not installed; {install}, or set {VARIABLE} to the library's file"),
            })
        };
        LIBRARY.get_or_init(find).as_ref().map_err(String::clone)
    }
}

/// The version of OpenSlide that will read other scanners' slides.
///
/// Fails if it cannot be loaded, with words that follow "OpenSlide is" and say how to install it.
pub fn openslide_version() -> Result<String, String> {
    // SAFETY: the function takes nothing and returns a constant string.
    Library::get().map(|library| unsafe { copy_c_string((library.version)()) }.unwrap_or_default())
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn copy_c_string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller guarantees that it is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// An open slide. After its first error every call fails.
pub(super) struct Handle {
    library: &'static Library,
    raw: Raw,
}

// SAFETY: every call of OpenSlide but closing may be made from any threads at once, and only `drop` closes.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn open(path: &Path, format: crate::Format) -> Result<Self, SlideProblem> {
        let library = Library::get().map_err(|remedy| SlideProblem::NoOpenSlide(format, remedy))?;
        let name = CString::new(path.as_os_str().as_encoded_bytes()).map_err(SlideProblem::damaged)?;
        // SAFETY: the name is a C string.
        let raw = unsafe { (library.open)(name.as_ptr()) };
        if raw.is_null() {
            return Err(SlideProblem::RefusedByOpenSlide(format, "it does not recognise the file".into()));
        }
        let handle = Self { library, raw };
        handle.error().map_or(Ok(handle), |cause| Err(SlideProblem::RefusedByOpenSlide(format, cause)))
    }

    pub fn error(&self) -> Option<String> {
        // SAFETY: the handle is open, and owns the string that it returns.
        unsafe { copy_c_string((self.library.error)(self.raw)) }
    }

    pub fn property(&self, name: &str) -> Option<String> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and owns the string that it returns.
        unsafe { copy_c_string((self.library.property)(self.raw, name.as_ptr())) }
    }

    /// Each level's size and downsample, finest first.
    pub fn levels(&self) -> Vec<([i64; 2], f64)> {
        let level = |level: i32| {
            let mut width = 0;
            let mut height = 0;
            // SAFETY: the handle is open, and the pointers are to live numbers.
            let downsample = unsafe {
                (self.library.level_size)(self.raw, level, &mut width, &mut height);
                (self.library.level_downsample)(self.raw, level)
            };
            ([width, height], downsample)
        };
        // SAFETY: the handle is open.
        (0..unsafe { (self.library.level_count)(self.raw) }).map(level).collect()
    }

    /// Premultiplied ARGB pixels of a level, from a corner in level-0 pixels.
    pub fn read(&self, level: i32, [x, y]: [i64; 2], [width, height]: [u32; 2]) -> Result<Vec<u32>, String> {
        let mut argb = vec![0; width as usize * height as usize];
        // SAFETY: the handle is open, and the buffer holds the pixels that are asked for.
        unsafe { (self.library.read)(self.raw, argb.as_mut_ptr(), x, y, level, width.into(), height.into()) };
        self.error().map_or(Ok(argb), Err)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and nothing else can be using it.
        unsafe { (self.library.close)(self.raw) }
    }
}
