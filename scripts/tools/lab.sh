# What the tests of `cluster lab` and `cluster images` run.
debian_packages+=(libdevmapper1.02.1 libgpgme11 libseccomp2 libwrap0)
tools+=(
    "from_conda_forge gcloud google-cloud-sdk"
    "unpacked_from_debian lab buildah docker-registry openssh-server runc shellcheck"
)


unused+=("gcloud/share/google-cloud-sdk-*/platform/gsutil" "gcloud/share/google-cloud-sdk-*/platform/bq")
