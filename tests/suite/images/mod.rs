//! Templates, images and ISOs.
