//! Makes pictures safe to send. One that a model's API rejects can break a conversation for good,
//! so each is decoded in full, typed by its bytes, and shrunk to fit.

use std::io::Cursor;

use anyhow::{Context, bail};
use bytes::Bytes;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, RgbaImage};

const MAX_SIDE: u32 = 2000;
/// For all of a reply's pictures. In base64, with the text, this stays under 1 MB.
pub const REPLY_BUDGET: usize = 660_000;

pub struct Picture {
    pub bytes: Bytes,
    pub format: ImageFormat,
}

pub fn is_picture(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok_and(|format| format.reading_enabled())
}

/// Small pictures stay as they are, and large ones share the rest of the budget.
pub async fn fit_all(pictures: Vec<Bytes>) -> Vec<anyhow::Result<Picture>> {
    let mut order: Vec<_> = pictures.into_iter().enumerate().collect();
    order.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.len()));
    let (mut budget, mut fitted) = (REPLY_BUDGET, Vec::new());
    while let Some((place, bytes)) = order.pop() {
        let share = budget / (order.len() + 1);
        let picture = tokio::task::spawn_blocking(move || fit(bytes, share)).await.context("it is damaged").flatten();
        budget -= picture.as_ref().map_or(0, |picture| picture.bytes.len());
        fitted.push((place, picture));
    }
    fitted.sort_by_key(|(place, _)| *place);
    fitted.into_iter().map(|(_, picture)| picture).collect()
}

/// The picture is turned as its metadata says, since encoding it again drops that.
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

fn fit(bytes: Bytes, budget: usize) -> anyhow::Result<Picture> {
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.context("it is not PNG, JPEG, GIF or WebP")?;
    let mut image = decode(&bytes, format).context("it is damaged or too large")?;
    let side = |image: &DynamicImage| image.width().max(image.height());
    if side(&image) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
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
    while side(&image) > 16 {
        encoded.clear();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut encoded, 85))?;
        if encoded.len() <= budget {
            return Ok(Picture { bytes: encoded.into(), format: ImageFormat::Jpeg });
        }
        let smaller = (f64::from(side(&image)) * (budget as f64 / encoded.len() as f64).sqrt() * 0.95) as u32;
        image = image.thumbnail(smaller.max(1), smaller.max(1));
    }
    bail!("the reply has no room for it")
}
