# What the tests of `cluster lab` and `cluster images` run.
debian_packages+=(libdevmapper1.02.1 libgpgme11 libseccomp2 libwrap0)
tools+=(
    "from_conda_forge gcloud google-cloud-sdk"
    "unpacked_from_debian lab buildah docker-registry openssh-server runc shellcheck"
)
gcloud_sdk="gcloud/share/google-cloud-sdk-*"
unused+=(
    "$gcloud_sdk"/platform/{gsutil,bq,bundledpythonunix} "$gcloud_sdk/lib/googlecloudsdk/generated_clients/gapic_clients/*_v*"
    "$gcloud_sdk/**/__pycache__" # The tests keep gcloud's bytecode in a folder of their own.
    "gcloud/conda-meta" "gcloud/lib/libpython3.*"
)
