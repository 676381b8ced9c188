import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.images.catalogue import CATALOGUE
from ansible_collections.kiln.cluster.plugins.module_utils.images.checksums import check_syntax, resolve_checksum

MD5, SHA1, SHA256, SHA512, OTHER = "a" * 32, "b" * 40, "c" * 64, "d" * 128, "e" * 64


@pytest.fixture
def look_up(tmp_path):
    def look_up(text, prefix=""):
        (tmp_path / "SUMS").write_text(text)
        return resolve_checksum(f"{prefix}{tmp_path}/SUMS", "disk.img")

    return look_up


@pytest.mark.parametrize("checksum", [SHA256, f"sha256:{SHA256}", f" SHA-256: {SHA256.upper()}\n"])
def test_a_digest_is_read_in_any_spelling(checksum):
    assert resolve_checksum(checksum, "disk.img") == ("sha256", SHA256)


@pytest.mark.parametrize(
    ("checksum", "complaint"),
    [
        (SHA256[1:], "63 digits"),
        (f"sha512:{SHA256}", "length of a sha512"),
        (f"crc32:{MD5}", "Unknown checksum algorithm"),
        (f"{SHA256[1:]}g", "is not a checksum"),
        ("ftp://127.0.0.1/SUMS", "is not a checksum"),
        ("", "is not a checksum"),
    ],
)
def test_a_mistyped_checksum_is_refused(checksum, complaint):
    with pytest.raises(KilnError, match=complaint):
        check_syntax(checksum)


@pytest.mark.parametrize(
    "text",
    [
        f"{OTHER}  disk.img.sig\n{SHA256}  disk.img\n{OTHER}  old/disk.img\n",
        f"\ufeff{SHA256} *disk.img\r\n",
        f"{SHA256}  ./out/disk.img\n",
        f"{SHA256}\n",
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# disk.img: 9 bytes\nSHA256 (disk.img) = {SHA256}\n",
        f"BLAKE2b (disk.img) = {SHA512}\nSHA2-256(disk.img)= {SHA256}\n",
    ],
)
def test_each_dialect_gives_the_files_digest(look_up, text):
    assert look_up(text) == ("sha256", SHA256)


@pytest.mark.parametrize("name", ["disk.img.sha256", "disk.img.SHA256SUM", "disk.sha256"])
def test_a_list_named_after_the_image_may_name_the_build_behind_the_link(tmp_path, name):
    (tmp_path / name).write_text(f"{SHA256}  disk-20260101.img\n")
    assert resolve_checksum(str(tmp_path / name), "disk.img") == ("sha256", SHA256)
    (tmp_path / name).write_text(f"{SHA256}  disk-20260101.img\n{OTHER}  disk-20260102.img\n")
    with pytest.raises(KilnError, match="has no checksum for"):
        resolve_checksum(str(tmp_path / name), "disk.img")


def test_flatcars_list_gives_the_strongest_or_the_chosen_digest(look_up):
    text = f"# MD5 HASH\n{MD5}  disk.img\n# SHA1 HASH\n{SHA1}  disk.img\n# SHA512 HASH\n{SHA512}  disk.img\n"
    assert look_up(text) == ("sha512", SHA512)
    assert look_up(text, "sha1:") == ("sha1", SHA1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{SHA256}  my-disk.img\n", "no checksum for disk.img. Its names include my-disk.img"),
        ("<html>Not found</html>", "not a checksum list"),
        (f"{SHA256}  a/disk.img\n{OTHER}  b/disk.img\n", "different checksums"),
    ],
)
def test_a_list_without_one_answer_is_refused(look_up, text, complaint):
    with pytest.raises(KilnError, match=complaint):
        look_up(text)


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_catalogue_image_has_its_own_url_per_architecture_and_a_list_beside_it(name):
    located = [CATALOGUE[name].locate(arch) for arch in ("x86_64", "aarch64")]
    assert located[0][0] != located[1][0]
    for url, checksums in located:
        assert url.startswith("https://")
        assert checksums.rpartition("/")[0] == url.rpartition("/")[0]
