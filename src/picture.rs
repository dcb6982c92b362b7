//! Makes pictures safe to send, for the tools' replies and the console. A picture that a model's API rejects can break
//! a conversation for good, so each is decoded in full, given the format that its bytes show, and shrunk to fit.

use std::io::Cursor;

use anyhow::{Context, bail};
use bytes::Bytes;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, RgbaImage};

const MAX_SIDE_PIXELS: u32 = 2000;
/// The bytes that all pictures of one reply may take. In base64, with the text, the reply stays under 1 MB.
pub const MAX_REPLY_MEDIA_BYTES: usize = 660_000;

pub struct Picture {
    pub bytes: Bytes,
    pub format: ImageFormat,
}

pub fn is_picture(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok_and(|format| format.reading_enabled())
}

/// Fits `pictures` into `MAX_REPLY_MEDIA_BYTES`, and returns them in the same order. Small pictures stay as they are,
/// and large ones share the rest of the budget.
pub async fn fit_all(pictures: Vec<Bytes>) -> Vec<anyhow::Result<Picture>> {
    let mut largest_first: Vec<_> = pictures.into_iter().enumerate().collect();
    largest_first.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.len()));
    let (mut budget, mut fitted) = (MAX_REPLY_MEDIA_BYTES, Vec::new());
    while let Some((index, bytes)) = largest_first.pop() {
        let share = budget / (largest_first.len() + 1);
        let picture = tokio::task::spawn_blocking(move || fit(bytes, share)).await.context("it is damaged").flatten();
        budget -= picture.as_ref().map_or(0, |picture| picture.bytes.len());
        fitted.push((index, picture));
    }
    fitted.sort_by_key(|(index, _)| *index);
    fitted.into_iter().map(|(_, picture)| picture).collect()
}

/// Decodes a picture and rotates it as its metadata says, since encoding it again drops the metadata.
fn decode(bytes: &[u8], format: ImageFormat) -> ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(256 << 20);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation();
    let mut image = DynamicImage::from_decoder(decoder)?;
    if let Ok(orientation) = orientation {
        image.apply_orientation(orientation);
    }
    Ok(image)
}

/// Returns the picture within `budget` bytes and `MAX_SIDE_PIXELS`: unchanged if possible, else as PNG, else as JPEG.
fn fit(bytes: Bytes, budget: usize) -> anyhow::Result<Picture> {
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.context("it is not PNG, JPEG, GIF or WebP")?;
    let mut image = decode(&bytes, format).context("it is damaged or too large")?;
    let longer_side = |image: &DynamicImage| image.width().max(image.height());
    if longer_side(&image) > MAX_SIDE_PIXELS {
        image = image.thumbnail(MAX_SIDE_PIXELS, MAX_SIDE_PIXELS);
    } else if bytes.len() <= budget {
        return Ok(Picture { bytes, format });
    }

    let mut encoded = Vec::new();
    image.write_to(Cursor::new(&mut encoded), ImageFormat::Png)?;
    if encoded.len() <= budget {
        return Ok(Picture { bytes: encoded.into(), format: ImageFormat::Png });
    }
    // JPEG has no transparency, and plots are drawn for a white page.
    let mut page = RgbaImage::from_pixel(image.width(), image.height(), [255; 4].into());
    image::imageops::overlay(&mut page, &image.into_rgba8(), 0, 0);
    let mut image = DynamicImage::from(DynamicImage::from(page).into_rgb8());
    while longer_side(&image) > 16 {
        encoded.clear();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut encoded, 85))?;
        if encoded.len() <= budget {
            return Ok(Picture { bytes: encoded.into(), format: ImageFormat::Jpeg });
        }
        let smaller_side =
            (f64::from(longer_side(&image)) * (budget as f64 / encoded.len() as f64).sqrt() * 0.95) as u32;
        image = image.thumbnail(smaller_side.max(1), smaller_side.max(1));
    }
    bail!("the reply has no room for it")
}
